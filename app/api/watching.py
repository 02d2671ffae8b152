"""Wakes the requests that wait for jobs. One query serves them all, so a wait costs next to nothing."""

import asyncio
import threading
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, closing, suppress

from fastapi.concurrency import run_in_threadpool
from sqlalchemy import bindparam, select

from factpatch.app.process import outliving_faults
from factpatch.app.schemas.jobs import ACTIVE
from factpatch.app.store.changes import Changes
from factpatch.app.store.db import Store
from factpatch.app.store.tables import JobRow

# An ending is announced. Progress is not, and is stored only about this often.
_TICK_SECONDS = 0.5
_LINGER_SECONDS = 10
_STATES = select(JobRow.id, JobRow.status, JobRow.events).where(
    JobRow.id.in_(bindparam("ids", expanding=True))
)


class Watch:
    def __init__(self, job: str, *, every_event: bool) -> None:
        self.job = job
        self._every_event = every_event
        self.events = 0
        """How many the job had when the watch was last woken."""
        self._news = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    async def news(self, seconds: float | None = None) -> bool:
        """Whether it was woken in time."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._news.wait(), seconds)
        woken = self._news.is_set()
        self._news.clear()
        return woken

    def see(self, status: str, events: int) -> None:
        if status not in ACTIVE or (self._every_event and events != self.events):
            self.events = events
            self.wake()

    def wake(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._news.set)


class Watcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._watches: set[Watch] = set()
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="watcher", daemon=True)
        self.closed = False

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """Wakes every watch. Its owner sees `closed`, and answers with what it has."""
        with self._changed:
            self.closed = True
            self._changed.notify()
            for watch in self._watches:
                watch.wake()

    @asynccontextmanager
    async def watching(self, job: str, *, every_event: bool = False) -> AsyncIterator[Watch]:
        """The watch wakes when the job has ended, or with `every_event` at each of its events."""
        watch = Watch(job, every_event=every_event)
        with self._changed:
            self._watches.add(watch)
            self._changed.notify()
        try:
            # The announcement may have passed already.
            await run_in_threadpool(self._look, [watch])
            yield watch
        finally:
            with self._changed:
                self._watches.remove(watch)

    def _run(self) -> None:
        with closing(Changes(self._store.engine)) as changes:
            while not self.closed:
                if self._wanted(_LINGER_SECONDS):
                    changes.wait(_TICK_SECONDS)
                    with self._changed:
                        watches = list(self._watches)
                    self._look(watches)
                else:
                    # PostgreSQL would keep notifications for a listener that does not read them.
                    changes.close()

    def _wanted(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: bool(self._watches) or self.closed, seconds)

    def _look(self, watches: Collection[Watch]) -> None:
        if not watches:
            return
        with outliving_faults(), self._store.engine.connect() as connection:
            rows = connection.execute(_STATES, {"ids": list({watch.job for watch in watches})})
            states = {id: (status, events) for id, status, events in rows}
            for watch in watches:
                watch.see(*states[watch.job])
