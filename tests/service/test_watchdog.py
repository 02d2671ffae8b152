"""A worker that cannot stop its work exits, and settles its job first."""

import os
import sys

import pytest

from tests.service import hanging_worker, servers
from tests.service.site import on_sqlite


@on_sqlite
@pytest.mark.parametrize(
    ("setting", "cancel", "status"),
    [({"stall_seconds": 1}, False, "queued"), ({"cancel_seconds": 1}, True, "cancelled")],
    ids=["stalled", "deaf to a cancel"],
)
def test_a_hanging_job_ends_its_worker(site, api, model, setting, cancel, status):
    job = api.edit(model)
    settings = site.settings.model_copy(update=setting | {"lanes": ["batch"]})
    command = [sys.executable, "-P", hanging_worker.__file__]
    with servers.process(command, env=os.environ | settings.environment()) as worker:
        if cancel:
            api.cancel(api.when(job, lambda state: "hanging" in state["message"]))
        assert worker.wait() == 1
    assert (api.job(job)["status"], api.head(model), api.items("/workers")) == (status, 0, [])
