"""How a worker learns that there may be work: from RQ, or without Redis from the database."""

import logging
from collections.abc import Callable
from contextlib import closing
from typing import Any

from redis import Redis, RedisError
from rq import Queue, SimpleWorker
from rq.exceptions import StopRequested
from rq.job import Job
from rq.serializers import JSONSerializer

from factpatch.app.store.changes import Changes
from factpatch.app.store.wakeups import queue_name
from factpatch.workers.worker import Worker

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_RECONNECT_SECONDS = 2
# RQ blocks on its queues for 15 seconds less than this, and only then can it notice a shutdown.
_WORKER_TTL = 16


def listen(worker: Worker, drain: Callable[[], None]) -> None:
    """Calls `drain` whenever there may be work, until the worker stops."""
    url = worker.settings.redis_url
    with closing(Changes(worker.store.engine)) as changes:
        while not worker.stopping.is_set():
            drain()
            if url:
                _consume(url, worker, drain)
                worker.stopping.wait(_RECONNECT_SECONDS)
            else:
                changes.wait(_POLL_SECONDS)


def _consume(url: str, worker: Worker, drain: Callable[[], None]) -> None:
    """Returns when the worker stops, or when Redis fails in a way that RQ does not survive."""
    try:
        _Consumer(Redis.from_url(url), worker, drain).work(logging_level="WARNING")
    except RedisError as error:
        log.warning("Redis does not answer: %s", error)


class _Consumer(SimpleWorker):
    """Does not fork, so models stay loaded."""

    max_connection_wait_time = _RECONNECT_SECONDS

    def __init__(self, redis: Redis, worker: Worker, drain: Callable[[], None]) -> None:
        self._stopping, self._drain = worker.stopping, drain
        queues = [queue_name(lane, worker.taker.models) for lane in worker.taker.lanes]
        super().__init__(queues, connection=redis, serializer=JSONSerializer, worker_ttl=_WORKER_TTL)

    def execute_job(self, job: Job, queue: Queue) -> None:
        """The message is settled first: if this process dies in the work, the lease brings the job back."""
        super().execute_job(job, queue)
        self._drain()

    def heartbeat(self, *args: Any, **kwargs: Any) -> None:
        if self._stopping.is_set() and self.get_state() != "busy":
            raise StopRequested
        super().heartbeat(*args, **kwargs)

    def handle_exception(self, job: Job, *exc_info: Any) -> None:
        """Redis was wiped under a message, which has done its work by arriving."""
        log.warning("RQ could not settle a wake-up: %s", exc_info[1])

    def subscribe(self) -> None:
        """RQ's remote commands cannot stop this kind of worker, and their thread can hold up a shutdown."""

    def _install_signal_handlers(self) -> None:
        """RQ's would wait for the job's end. Ours hand the job back."""
