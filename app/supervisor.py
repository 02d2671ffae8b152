"""Starts worker processes, and starts them again when they exit."""

import logging
import os
import socket
import subprocess
import sys
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager

from factpatch.app.process import every, outliving_faults
from factpatch.app.schemas.common import LANES, Lane
from factpatch.app.settings import Settings
from factpatch.app.store import workers
from factpatch.app.store.db import Store
from factpatch.app.store.tables import WorkerRow

log = logging.getLogger(__name__)

# A command rather than an import, so that the gateway never loads torch.
WORKER_COMMAND = [sys.executable, "-P", "-m", "factpatch.workers"]
_CHECK_SECONDS = 0.5
_SECONDS_BETWEEN_STARTS = 10
_STOP_SECONDS = 20
_LOOKS_PER_LEASE = 6


def worker_environment(settings: Settings) -> dict[str, str]:
    """Each worker has a thread for every core, so that one alone gets them all.

    By default a thread spins for milliseconds at a barrier, on the core that another worker needs.
    """
    spinning = {} if "OMP_WAIT_POLICY" in os.environ else {"GOMP_SPINCOUNT": "10000"}
    return {**spinning, **os.environ, **settings.environment()}


def lanes_of(count: int) -> list[list[Lane]]:
    """One worker takes both lanes. Of several, the first answers questions."""
    return [list(LANES)] if count == 1 else [["batch" if index else "interactive"] for index in range(count)]


@contextmanager
def supervising(settings: Settings, store: Store) -> Iterator[None]:
    children = [_Child(settings.model_copy(update={"lanes": lanes})) for lanes in lanes_of(settings.workers)]

    def revive() -> None:
        for child in children:
            child.revive(store)

    def end_frozen() -> None:
        with store.read() as session:
            beating = {each.pid for each in workers.live(session) if each.host == socket.gethostname()}
        for child in children:
            child.end_if_frozen(beating)

    try:
        with every(_CHECK_SECONDS, revive), every(settings.lease_seconds / _LOOKS_PER_LEASE, end_frozen):
            yield
    finally:
        for child in children:
            child.process.terminate()
        deadline = time.monotonic() + _STOP_SECONDS
        for child in children:
            child.join(store, deadline)


class _Child:
    process: subprocess.Popen[bytes]
    _missed: int | None
    """How many looks in a row have not found it among the live workers."""

    def __init__(self, settings: Settings) -> None:
        self._environment = worker_environment(settings)
        self._start()

    def revive(self, store: Store) -> None:
        code = self.process.poll()
        if code is None or time.monotonic() < self._started + _SECONDS_BETWEEN_STARTS:
            return
        log.warning("Worker process %d exited with code %d; starting another", self.process.pid, code)
        self._dismiss(store, stopped=False)
        self._start()

    def end_if_frozen(self, beating: Container[int]) -> None:
        """A frozen process cannot end itself. One that has never been seen is still starting."""
        if self.process.pid in beating:
            self._missed = 0
        elif self._missed is not None:
            self._missed += 1
            if self._missed > _LOOKS_PER_LEASE:
                log.error("Worker process %d is frozen; killing it", self.process.pid)
                self.process.kill()

    def join(self, store: Store, deadline: float) -> None:
        """One that must be killed costs its job no attempt."""
        try:
            self.process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
            with outliving_faults():
                self._dismiss(store, stopped=True)

    def _dismiss(self, store: Store, *, stopped: bool) -> None:
        own = (WorkerRow.host == socket.gethostname(), WorkerRow.pid == self.process.pid)
        with store.transition() as session:
            workers.dismiss(session, *own, stopped=stopped)

    def _start(self) -> None:
        """In a session of its own, so that Ctrl-C reaches only us. It gets our pid, to exit if we die."""
        self._started = time.monotonic()
        self._missed = None
        self.process = subprocess.Popen(
            [*WORKER_COMMAND, str(os.getpid())],
            env=self._environment,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
