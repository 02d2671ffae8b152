"""What the threads of one worker process share."""

import logging
import threading
import uuid
from datetime import timedelta

from factpatch.app.settings import Settings
from factpatch.app.store import workers
from factpatch.app.store.claims import Taker
from factpatch.app.store.db import Store
from factpatch.app.store.tables import WorkerRow
from factpatch.workers.loaded import Loaded

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, settings: Settings, store: Store, stopping: threading.Event) -> None:
        self.id = uuid.uuid4().hex
        self.settings = settings
        self.store = store
        self.taker = Taker(self.id, tuple(settings.lanes), tuple(sorted(set(settings.worker_models))))
        self.loaded = Loaded(settings, store)
        self.lease = timedelta(seconds=settings.lease_seconds)
        self.stopping = stopping
        self.faulted = False

    def leave(self) -> None:
        """Takes the worker off the list of those that are alive."""
        with self.store.transition() as session:
            workers.dismiss(session, WorkerRow.id == self.id, stopped=not self.faulted)

    def fault(self, error: BaseException) -> None:
        """After a device fault nothing in this process can be trusted."""
        log.error("The device faulted; this worker exits", exc_info=error)
        self.faulted = True
        self.stopping.set()
