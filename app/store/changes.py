"""Sleeps until another connection commits, so that a waiter is both prompt and nearly idle."""

import sqlite3
import time
from contextlib import suppress
from typing import Any

from sqlalchemy import Engine
from sqlalchemy.exc import OperationalError

CHANNEL = "factpatch"
"""Every transition notifies it on PostgreSQL."""
_SQLITE_POLL_SECONDS = 0.008


class Changes:
    """For one thread. It is only a hint: a caller looks at the database after every wait."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._connection: Any = None
        self._version = None

    def wait(self, seconds: float) -> None:
        """Returns early if something was committed since the last wait. An outage only makes it sleep."""
        try:
            if self._connection is None:
                self._connect()
            elif self._engine.dialect.name == "sqlite":
                self._poll(time.monotonic() + seconds)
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
        pooled = self._engine.raw_connection()
        self._connection = pooled.driver_connection
        pooled.detach()
        if self._engine.dialect.name == "sqlite":
            self._connection.execute("PRAGMA busy_timeout = 0")
        else:
            self._connection.autocommit = True
            self._connection.execute(f"LISTEN {CHANNEL}")

    def _poll(self, deadline: float) -> None:
        """SQLite cannot notify, but this pragma reads only the file's header."""
        while time.monotonic() < deadline:
            # It is locked in the middle of a commit.
            with suppress(sqlite3.OperationalError):
                [(version,)] = self._connection.execute("PRAGMA data_version")
                if version != self._version:
                    self._version = version
                    return
            time.sleep(_SQLITE_POLL_SECONDS)
