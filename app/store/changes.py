"""Sleeps until another connection commits, so that a waiter is both prompt and nearly idle."""

import sqlite3
import time
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import Engine
from sqlalchemy.exc import OperationalError

CHANNEL = "factpatch"
"""Every transition notifies it on PostgreSQL."""
POOLED = "pooled"
"""In a PostgreSQL connection's `info`: whether it goes through a pooler, and so keeps no session."""


class _Poll(NamedTuple):
    """For a connection that cannot be notified: a cheap query whose answer changes with every commit."""

    query: str
    seconds: float


_SQLITE = _Poll("PRAGMA data_version", 0.008)
_POOLER = _Poll("SELECT pg_current_snapshot()::text", 0.1)


class Changes:
    """For one thread. It is only a hint: a caller looks at the database after every wait."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._connection: Any = None
        self._poll: _Poll | None = None
        self._version = None

    def wait(self, seconds: float) -> None:
        """Returns early if something was committed since the last wait. An outage only makes it sleep."""
        try:
            if self._connection is None:
                self._connect()
            elif self._poll:
                self._watch(self._poll, time.monotonic() + seconds)
            else:
                list(self._connection.notifies(timeout=seconds, stop_after=1))
        except (OperationalError, self._engine.dialect.loaded_dbapi.Error):
            self.close()
            time.sleep(seconds)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = None

    def _connect(self) -> None:
        lent = self._engine.raw_connection()
        self._connection, pooled = lent.driver_connection, lent.info.get(POOLED)
        lent.detach()
        if self._engine.dialect.name == "sqlite":
            self._poll = _SQLITE
            self._connection.execute("PRAGMA busy_timeout = 0")
            return
        self._poll = _POOLER if pooled else None
        self._connection.autocommit = True
        if not pooled:
            self._connection.execute(f"LISTEN {CHANNEL}")

    def _watch(self, poll: _Poll, deadline: float) -> None:
        while time.monotonic() < deadline:
            # SQLite is locked in the middle of a commit.
            with suppress(sqlite3.OperationalError):
                [(version,)] = self._connection.execute(poll.query)
                if version != self._version:
                    self._version = version
                    return
            time.sleep(poll.seconds)
