"""One worker's hold on one job: its progress, its lease, and the watchdog."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from sqlalchemy.orm import Session

from factpatch.app.process import every, outliving_faults
from factpatch.app.schemas.jobs import Step
from factpatch.app.store import claims, jobs
from factpatch.app.store.claims import Claim
from factpatch.app.store.tables import JobRow, now
from factpatch.workers.loaded import DOWNLOADING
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
        self._unsent: dict[tuple[str, ...], Step] = {}
        self._unsent_lock = threading.Lock()
        self._renewal_lock = threading.Lock()
        self._renewed = time.monotonic()
        self._stall_at = self._renewed + worker.settings.stall_seconds
        self._stop_by = math.inf

    def watched(self) -> AbstractContextManager[None]:
        return every(_TICK_SECONDS, self._watch)

    def progress(self, stage: str, done: int, total: int, **metrics: float) -> None:
        """Cheap enough for every step: the watching thread stores the latest of each kind."""
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        step, kind = Step(stage=stage, done=done, total=total, metrics=finite), (stage, *finite)
        with self._unsent_lock:
            self._unsent.pop(kind, None)
            self._unsent[kind] = step
        # A download reports no steps, and has timeouts of its own.
        patience = math.inf if stage == DOWNLOADING else self.worker.settings.stall_seconds
        self._stall_at = time.monotonic() + patience
        if self._stop_by < math.inf or self.worker.stopping.is_set():
            raise Interrupted

    @contextmanager
    def committing(self) -> Iterator[tuple[Session, JobRow]]:
        """The transaction that stores the result, unless the job is cancelled or no longer ours."""
        self._renew()
        with self.worker.store.transition() as session:
            job = claims.held(session, self.claim)
            if job is None or job.cancel_requested:
                raise Interrupted
            yield session, job

    def settle(self, settlement: Settlement) -> None:
        """Ends an attempt that has no result."""
        self._renew()
        with self.worker.store.transition() as session:
            if job := claims.held(session, self.claim):
                settlement(session, job)

    def _renew(self) -> None:
        with self._renewal_lock, self.worker.store.write() as session:
            job = claims.held(session, self.claim)
            if job is None or job.cancel_requested:
                self._ask_to_stop(self.worker.settings.cancel_seconds)
            if job is None:
                return
            with self._unsent_lock:
                steps, self._unsent = self._unsent, {}
            for step in steps.values():
                jobs.report(session, job, step)
            earlier, self._renewed = self._renewed, time.monotonic()
            if job.seconds_left is not None:
                job.seconds_left = max(0, job.seconds_left - (self._renewed - earlier))
            job.lease_until = now() + self.worker.lease

    def _ask_to_stop(self, seconds: float) -> None:
        self._stop_by = min(self._stop_by, time.monotonic() + seconds)

    def _watch(self) -> None:
        if self.worker.stopping.is_set():
            self._ask_to_stop(_SHUTDOWN_SECONDS)
        if time.monotonic() > self._stop_by:
            self._exit("did not stop when asked", claims.release)
        if time.monotonic() > self._stall_at:
            self._exit(
                "stalled", lambda session, job: claims.lose(session, job, "it stopped making progress")
            )
        self._renew()

    def _exit(self, cause: str, settlement: Settlement) -> None:
        """A thread cannot be stopped from outside, so the whole process goes."""
        log.error("Job %s %s; this worker exits", self.claim.job, cause)
        with outliving_faults():
            self.settle(settlement)
            self.worker.leave()
        os._exit(1)
