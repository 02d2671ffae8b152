"""A worker's life: it announces itself, serves its lanes until it is told to stop, and takes its leave."""

import gc
import logging
import os
import secrets
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from factpatch.app import listening
from factpatch.app.process import every, outliving_faults, start_logging, stop_on_signals
from factpatch.app.settings import Settings
from factpatch.app.store.db import Store
from factpatch.app.store.tables import WorkerRow, now
from factpatch.models.lm.devices import configure
from factpatch.workers import capacity, questions
from factpatch.workers.runner import drain
from factpatch.workers.wakeups import listen
from factpatch.workers.worker import Worker

log = logging.getLogger(__name__)

_BEATS_PER_LEASE = 6
_IDLE_SECONDS = 600


def run(settings: Settings, supervisor: int | None = None) -> int:
    """Returns the exit code."""
    start_logging(settings.log_level, settings.log_format)
    configure(settings.threads or min(capacity.cores() or sys.maxsize, torch.get_num_threads()))
    # Or each full collection walks all of torch and transformers, and holds up the lease's renewal.
    gc.freeze()
    worker = Worker(settings, Store(settings), stop_on_signals())
    token = secrets.token_urlsafe()

    def stop_if_orphaned() -> None:
        if os.getppid() != supervisor:
            worker.stopping.set()

    with ExitStack() as stack:
        if supervisor is not None:
            stack.enter_context(every(1, stop_if_orphaned))
        if worker.loaded.capacity.gpu is not None and "interactive" not in settings.lanes:
            # An interactive worker may share the GPU, and its users would have to wait for a load.
            stack.enter_context(every(60, lambda: worker.loaded.unload_if_idle(_IDLE_SECONDS)))
        address = stack.enter_context(_answering(worker, token)) if "interactive" in settings.lanes else None
        stack.enter_context(_present(worker, address, token))
        log.info("Worker %s serves: %s", worker.id, ", ".join(settings.lanes))
        listen(worker, lambda: drain(worker))
    return int(worker.faulted)


@contextmanager
def _answering(worker: Worker, token: str) -> Iterator[str]:
    host = worker.settings.worker_host
    with (
        listening.bind(host, 0) as listener,
        listening.serving(questions.create_app(worker, token), listener),
    ):
        yield listening.url_of(listener, anywhere=socket.gethostname())


@contextmanager
def _present(worker: Worker, address: str | None, token: str) -> Iterator[None]:
    """Keeps the worker's row fresh, and writes it again if a sweeper took it during an outage."""
    fixed = {"host": socket.gethostname(), "pid": os.getpid(), "address": address, "started_at": now()}
    takes = list(worker.taker.models) or None

    def beat() -> None:
        row = WorkerRow(id=worker.id, token=token, lanes=worker.settings.lanes, takes=takes, **fixed)
        row.models, row.seen_at, row.lease_until = worker.loaded.names(), now(), now() + worker.lease
        with worker.store.write() as session:
            # Locked, or a sweeper could take it between the reading and the writing.
            session.get(WorkerRow, worker.id, with_for_update=True)
            session.merge(row)

    with outliving_faults():
        beat()
    with every(worker.settings.lease_seconds / _BEATS_PER_LEASE, beat):
        yield
    with outliving_faults():
        worker.leave()
