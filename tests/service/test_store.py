import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from factpatch.app.errors import Conflict
from factpatch.app.service import running
from factpatch.app.settings import Settings
from factpatch.app.store.migrate import open_store
from factpatch.app.store.tables import Row
from factpatch.workers.lru import Lru
from tests.service.site import on_sqlite


def test_the_migrations_build_the_tables_that_the_code_declares(site):
    with site.store.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Row.metadata) == []


def test_a_database_from_a_newer_version_is_refused(tmp_path):
    open_store(Settings(data_dir=tmp_path)).engine.dispose()
    with sqlite3.connect(tmp_path / "factpatch.db") as connection:
        connection.execute("UPDATE alembic_version SET version_num = 'future'")
    with pytest.raises(Conflict, match="Upgrade factpatch"):
        open_store(Settings(data_dir=tmp_path))


@on_sqlite
def test_one_artifact_written_by_many_at_once_is_whole(site):
    content = bytes(range(256)) * 4096
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: site.store.blobs.get(site.store.blobs.put(content)), range(16))) == {
            content
        }


def test_a_client_that_freezes_in_a_batch_of_statements_loses_its_locks(tmp_path, postgres):
    settings = Settings(
        data_dir=tmp_path, database_url=postgres.new_database(), port=0, workers=0, lease_seconds=2
    )
    store = open_store(settings)
    with (
        running(settings),
        pytest.raises(DBAPIError, match=r"terminat|closed|lost"),
        store.transition() as session,
    ):
        frozen = session.connection().connection.driver_connection.pgconn
        frozen.enter_pipeline_mode()
        frozen.send_query_params(b"SELECT 1", None)
        frozen.send_flush_request()
        frozen.flush()
        with store.transition():
            frozen.finish()
        session.execute(select(1))
    store.engine.dispose()


def test_memory_goes_to_the_most_recently_used():
    cache = Lru(2**30)
    for key in "ab":
        cache.put(key, key.upper(), 2**29)
    cache.get("a")
    cache.put("c", "C", 2**29)
    assert [cache.get(key) for key in "abc"] == ["A", None, "C"]
    cache.put("huge", "H", 2**31)
    assert [cache.get(key) for key in ("a", "c", "huge")] == [None, None, "H"]
