"""Copies all records from one database to another, of either kind."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Select, func, select, update

from factpatch.app.settings import Settings
from factpatch.app.store.db import Store
from factpatch.app.store.migrate import open_store
from factpatch.app.store.tables import DatasetRow, JobRow, KeyRow, ModelRow, RevisionRow, Row, TagMoveRow

_ROWS_AT_ONCE = 500
_HISTORY: dict[str, Select[*tuple[Any, ...]]] = {
    "revisions": select(RevisionRow.job),
    "jobs": select(JobRow.id),
    "results": select(JobRow.id).where(JobRow.status == "succeeded"),
    "datasets": select(DatasetRow.id),
    "tag moves": select(TagMoveRow.model, TagMoveRow.name, TagMoveRow.moved_at),
    "retirements": select(ModelRow.name).where(ModelRow.retired_at.is_not(None)),
    "API keys": select(KeyRow.digest),
    "revocations": select(KeyRow.digest).where(KeyRow.revoked_at.is_not(None)),
}
"""What an installation only ever gains, so that any later state of it has all of an earlier one's."""


def snapshot(store: Store, folder: Path) -> Store:
    """The records at one moment, as the SQLite database of a new data folder. The service may go on."""
    settings = plain(folder)
    if store.engine.dialect.name == "sqlite":
        # Page by page, since writers wait for as long as it takes.
        with store.engine.connect() as source, closing(sqlite3.connect(settings.sqlite_file)) as target:
            driver = source.connection.driver_connection
            assert isinstance(driver, sqlite3.Connection)
            driver.backup(target)
        return open_store(settings)
    made = open_store(settings)
    with store.engine.connect() as source, made.transition() as session:
        copy(source.execution_options(isolation_level="REPEATABLE READ"), session.connection())
    return made


def plain(folder: Path) -> Settings:
    """Those of a data folder that holds everything, whatever the environment says."""
    return Settings(data_dir=folder, database_url=None, redis_url=None, artifacts_url=None)


def is_empty(connection: Connection) -> bool:
    return not any(connection.scalar(select(row.seq).limit(1)) for row in (ModelRow, DatasetRow, KeyRow))


def lacking(store: Store, other: Store) -> dict[str, int]:
    """How much of the other's history the store does not have, by kind."""
    with store.read() as ours, other.read() as theirs:
        lost = {name: len({*theirs.execute(rows)} - {*ours.execute(rows)}) for name, rows in _HISTORY.items()}
    return {name: count for name, count in lost.items() if count}


def copy(source: Connection, target: Connection) -> None:
    """Into empty tables."""
    for table in Row.metadata.sorted_tables:
        # A job may wait for a later one, so that is entered last.
        columns = [column for column in table.columns if column is not JobRow.__table__.c.waiting_for]
        query = select(*columns).execution_options(yield_per=_ROWS_AT_ONCE)
        for rows in source.execute(query).mappings().partitions():
            target.execute(table.insert(), [dict(row) for row in rows])
        if target.dialect.name == "postgresql" and (key := table.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(table.name, key.name)
            target.execute(select(func.setval(sequence, func.max(key))))
    waiting = select(JobRow.id, JobRow.waiting_for).where(JobRow.waiting_for.is_not(None))
    for id, needed in source.execute(waiting).all():
        target.execute(update(JobRow).where(JobRow.id == id).values(waiting_for=needed))
