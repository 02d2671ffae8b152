"""All that differs between SQLite and PostgreSQL."""

import sqlite3
from typing import Any

from pydantic_core import to_json
from sqlalchemy import URL, Connection, Engine, create_engine, event, func, make_url, select, text
from sqlalchemy.exc import ArgumentError, OperationalError
from sqlalchemy.pool import ConnectionPoolEntry

from factpatch.app.errors import DiskFull, Invalid, Problem, Unavailable
from factpatch.app.settings import Settings
from factpatch.app.store.changes import CHANNEL, POOLED

_FIRST_SAFE_WAL = (3, 51, 3)
_BUSY_SECONDS = 60
_DISK_FULL = "53100"
_TRANSITION_LOCK = int.from_bytes(b"factpat")
_END_FROZEN = text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
    "WHERE datname = current_database() AND usename = current_user AND application_name = 'factpatch' "
    "AND state = 'active' AND wait_event_type = 'Client' "
    "AND state_change < now() - make_interval(secs => :seconds)"
)


def connect(settings: Settings) -> Engine:
    url = _url(settings)
    return _sqlite(url) if url.get_backend_name() == "sqlite" else _postgresql(url, settings.lease_seconds)


def lock_transitions(connection: Connection) -> None:
    """Holds until the transaction ends. On SQLite every writer already excludes the others."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(_TRANSITION_LOCK), func.pg_notify(CHANNEL, "")))


def end_frozen_sessions(engine: Engine, seconds: float) -> None:
    """PostgreSQL's own timeout misses a client that froze in the middle of a batch of statements."""
    if engine.dialect.name == "postgresql":
        with engine.connect() as connection:
            connection.execute(_END_FROZEN, {"seconds": seconds})


def trouble(error: OperationalError) -> Problem:
    full = getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
    if full or getattr(error.orig, "sqlstate", None) == _DISK_FULL:
        return disk_full()
    return Unavailable("no-database", "The database does not answer. Try again shortly.")


def disk_full() -> DiskFull:
    return DiskFull("disk-full", "The database's disk is full. Free some space, and send the request again.")


def _url(settings: Settings) -> URL:
    if settings.database_url is None:
        settings.data_dir.mkdir(parents=True, exist_ok=True)
        return URL.create("sqlite", database=str(settings.sqlite_file))
    try:
        url = make_url(settings.database_url)
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("sqlite", "postgres", "postgresql"):
        raise Invalid("bad-database-url", "FACTPATCH_DATABASE_URL must be a postgresql:// or sqlite:// URL.")
    return url


def _serialize(value: Any) -> str:
    """PostgreSQL refuses NaN, and SQLite would keep it."""
    return to_json(value, inf_nan_mode="null").decode()


def _postgresql(url: URL, lease_seconds: float) -> Engine:
    # A frozen process must not keep its locks for longer than its lease.
    timeout = f"idle_in_transaction_session_timeout = {int(lease_seconds * 1000)}"
    engine = create_engine(
        url.set(drivername="postgresql+psycopg"),
        json_serializer=_serialize,
        pool_pre_ping=True,
        # One past the pool's size is closed after each use, and a busy gateway would fork servers all day.
        pool_size=15,
        max_overflow=0,
        connect_args={"connect_timeout": 10, "application_name": "factpatch"},
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, entry: ConnectionPoolEntry) -> None:
        # A pooler makes up the process id that it announces, since each transaction may get another server.
        [(server,)] = connection.execute("SELECT pg_backend_pid()")
        entry.info[POOLED] = server != connection.info.backend_pid
        if entry.info[POOLED]:
            connection.prepare_threshold = None
        else:
            connection.execute(f"SET {timeout}")
        connection.commit()

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        if connection.info[POOLED]:
            connection.exec_driver_sql(f"SET LOCAL {timeout}")

    return engine


def _sqlite(url: URL) -> Engine:
    engine = create_engine(
        url, json_serializer=_serialize, connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None}
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA foreign_keys = ON")
        if sqlite3.sqlite_version_info >= _FIRST_SAFE_WAL:
            connection.execute("PRAGMA journal_mode = WAL")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        writes = connection.get_execution_options().get("writes")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    return engine
