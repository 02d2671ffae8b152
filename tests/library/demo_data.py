"""GPT-2's statistics take minutes, and `factpatch demo` builds the same ones.

`DEMO_DATA` may name the data folder of a demo of this very code, even one that is still running.
"""

import os
from contextlib import suppress

from sqlalchemy.exc import OperationalError

from factpatch.app.settings import Settings
from factpatch.app.store import builds
from factpatch.app.store.db import Store
from factpatch.app.store.tables import ArtifactRow
from factpatch.models.artifact import Artifact
from factpatch.models.local import LocalSupplies


class BesideTheDemo(LocalSupplies):
    """It builds only what the demo has not built yet."""

    def get(self, need, reference=None):
        name, folder = self.id(need), os.environ.get("DEMO_DATA")
        if (
            folder
            and not need.per_revision
            and name not in self.artifacts
            and (found := _built(need, folder))
        ):
            self.artifacts[name] = found
        return super().get(need, reference)


def _built(need, folder):
    settings = Settings(data_dir=folder, database_url=None, redis_url=None, artifacts_url=None)
    if not settings.sqlite_file.is_file():
        return None
    store, row = Store(settings), None
    # A demo that is just starting has no tables.
    with suppress(OperationalError), store.read() as session:
        row = builds.newest(session, ArtifactRow.slot.endswith(need.key))
    store.engine.dispose()
    return row and Artifact.from_bytes(store.blobs.get(row.blob))
