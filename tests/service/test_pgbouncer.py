"""PgBouncer in transaction mode. `BEHIND_PGBOUNCER=1` puts every other test of PostgreSQL behind it too."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import text

from factpatch.app.settings import Settings
from factpatch.app.store.changes import Changes
from factpatch.app.store.db import Store
from tests.service.api import WAIT, ok, result_of
from tests.service.site import open_site

FOR_EVER = 10**6


@pytest.fixture(scope="module")
def site(tmp_path_factory, checkpoints, postgres):
    with (
        postgres.pooled(),
        open_site(
            tmp_path_factory.mktemp("pooled"), checkpoints, database_url=postgres.new_database()
        ) as site,
    ):
        yield site


def test_a_job_is_run_waited_for_and_read_often_enough_to_be_prepared(site, checkpoints):
    job = site.api.register("pooled", checkpoints / "a/tiny")
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(site.api.get, f"/jobs/{job['id']}", headers=WAIT)
        site.work()
        assert result_of(ok(held.result()))["architecture"] == "gpt2"
    with site.store.engine.connect() as connection:
        for _ in range(10):
            assert (
                connection.scalar(text("SELECT head FROM models WHERE name = :name"), {"name": "pooled"}) == 0
            )
            connection.commit()


def test_a_commit_wakes_a_waiter_that_cannot_listen(site):
    with closing(Changes(site.store.engine)) as changes, ThreadPoolExecutor(1) as pool:
        # The first wait connects, and the second has nothing to compare with.
        for _ in range(2):
            changes.wait(FOR_EVER)
        waiting = pool.submit(changes.wait, FOR_EVER)
        with site.store.transition() as session:
            session.execute(text("SELECT pg_current_xact_id()"))
        assert waiting.exception(timeout=120) is None


@pytest.mark.parametrize("way", ["pooled", "direct"])
def test_every_transaction_has_the_lease_as_its_idle_timeout(site, postgres, tmp_path, way):
    url = site.settings.database_url if way == "pooled" else postgres.direct_url
    store = Store(Settings(data_dir=tmp_path, database_url=url, lease_seconds=77))
    for _ in range(2):
        with store.read() as session:
            assert session.scalar(text("SHOW idle_in_transaction_session_timeout")) == "77s"
    store.engine.dispose()
