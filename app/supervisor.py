"""Starts worker processes, and starts them again when they exit."""

import logging
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from factpatch.app.process import every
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


def lanes_of(count: int) -> list[list[Lane]]:
    """One worker takes both lanes. Of several, the first answers questions."""
    return [list(LANES)] if count == 1 else [["batch" if index else "interactive"] for index in range(count)]


@contextmanager
def supervising(settings: Settings, store: Store) -> Iterator[None]:
    children = [_Child(settings.model_copy(update={"lanes": lanes})) for lanes in lanes_of(settings.workers)]

    def revive() -> None:
        for child in children:
            child.revive(store)

    try:
        with every(_CHECK_SECONDS, revive):
            yield
    finally:
        for child in children:
            child.process.terminate()
        for child in children:
            child.join()


class _Child:
    def __init__(self, settings: Settings) -> None:
        self._environment = os.environ | settings.environment()
        self._start()

    def revive(self, store: Store) -> None:
        code = self.process.poll()
        if code is None or time.monotonic() < self._started + _SECONDS_BETWEEN_STARTS:
            return
        log.warning("Worker process %d exited with code %d; starting another", self.process.pid, code)
        with store.transition() as session:
            workers.dismiss(
                session, WorkerRow.host == socket.gethostname(), WorkerRow.pid == self.process.pid
            )
        self._start()

    def join(self) -> None:
        try:
            self.process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def _start(self) -> None:
        """In a session of its own, so that Ctrl-C reaches only us. It gets our pid, to exit if we die."""
        self._started = time.monotonic()
        self.process = subprocess.Popen(
            [*WORKER_COMMAND, str(os.getpid())],
            env=self._environment,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
