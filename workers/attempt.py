"""One worker's hold on one job: its progress, its lease, and the watchdog."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from factpatch.app.process import every, outliving_faults
from factpatch.app.schemas.jobs import Step
from factpatch.app.store import builds, claims, jobs
from factpatch.app.store.claims import Claim
from factpatch.app.store.tables import JobRow, now
from factpatch.workers.loaded import DOWNLOADING
from factpatch.workers.pace import Pace
from factpatch.workers.worker import Worker

log = logging.getLogger(__name__)

Settlement = Callable[[Session, JobRow], None]
_TICK_SECONDS = 0.5
_SHUTDOWN_SECONDS = 5


class Interrupted(Exception):
    """The work must stop: it was cancelled, it gives way, its worker is stopping, or its lease is gone."""


class Attempt:
    def __init__(self, worker: Worker, claim: Claim) -> None:
        self.worker = worker
        self.claim = claim
        self._pace = Pace()
        self._unsent: dict[tuple[str, ...], Step] = {}
        self._unsent_lock = threading.Lock()
        self._renewed = time.monotonic()
        self._stall_at = self._renewed + worker.settings.stall_seconds
        self._stop_by = math.inf
        self._gives_way = False

    def watched(self) -> AbstractContextManager[None]:
        return every(_TICK_SECONDS, self._watch)

    def progress(self, stage: str, done: int, total: int, **metrics: float) -> None:
        """Cheap enough for every step: the watching thread stores the latest of each kind."""
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        step, kind = self._pace.step(stage, done, total, finite, time.monotonic()), (stage, *finite)
        with self._unsent_lock:
            self._unsent.pop(kind, None)
            self._unsent[kind] = step
        # A download reports no steps, and has timeouts of its own.
        patience = math.inf if stage == DOWNLOADING else self.worker.settings.stall_seconds
        self._stall_at = time.monotonic() + patience
        if self._stop_by < math.inf or self._gives_way or self.worker.stopping.is_set():
            raise Interrupted

    @contextmanager
    def committing(self) -> Iterator[tuple[Session, JobRow]]:
        """The transaction that stores the result, unless the job is cancelled or no longer ours."""
        with self._ending() as (session, job):
            if job is None or job.cancel_requested:
                raise Interrupted
            yield session, job

    def settle(self, settlement: Settlement) -> None:
        """Ends an attempt that has no result."""
        with self._ending() as (session, job):
            if job:
                settlement(session, job)

    @contextmanager
    def _ending(self) -> Iterator[tuple[Session, JobRow | None]]:
        """Waits for a database that is down, so that finished work outlasts its restart."""
        with ExitStack() as stack:
            while True:
                try:
                    session = stack.enter_context(self.worker.store.transition())
                    break
                except OperationalError:
                    if time.monotonic() > self._stall_at or self.worker.stopping.wait(_TICK_SECONDS):
                        raise
            yield session, self._renew(session)

    def _renew(self, session: Session) -> JobRow | None:
        """The job, if it is still ours. Its row's lock keeps the two threads apart."""
        job = claims.held(session, self.claim)
        if job is None or job.cancel_requested:
            self._ask_to_stop(self.worker.settings.cancel_seconds)
        if job is None:
            return None
        with self._unsent_lock:
            steps, self._unsent = self._unsent, {}
        for step in steps.values():
            jobs.report(session, job, step)
        earlier, self._renewed = self._renewed, time.monotonic()
        if job.seconds_left is not None:
            job.seconds_left = max(0, job.seconds_left - (self._renewed - earlier))
        job.lease_until = now() + self.worker.lease
        return job

    def _ask_to_stop(self, seconds: float) -> None:
        self._stop_by = min(self._stop_by, time.monotonic() + seconds)

    def _watch(self) -> None:
        if self.worker.stopping.is_set():
            self._ask_to_stop(_SHUTDOWN_SECONDS)
        if time.monotonic() > self._stop_by:
            clean = self.worker.stopping.is_set() and not self.worker.faulted
            self._exit("did not stop when asked", claims.release, code=int(not clean))
        if time.monotonic() > self._stall_at:
            self._exit(
                "stalled", lambda session, job: claims.lose(session, job, "it stopped making progress")
            )
        with self.worker.store.write() as session:
            job = self._renew(session)
            is_preparing = job is not None and builds.is_preparing(job)
            self._gives_way = is_preparing and claims.has_foreground_work(session, self.worker.taker)

    def _exit(self, cause: str, settlement: Settlement, code: int = 1) -> None:
        """A thread cannot be stopped from outside, so the whole process goes."""
        log.error("Job %s %s; this worker exits", self.claim.job, cause)
        # Not to wait for the database.
        self.worker.stopping.set()
        with outliving_faults():
            self.settle(settlement)
            self.worker.leave()
        os._exit(code)
