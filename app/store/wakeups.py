"""RQ queues, whose messages only say that a lane may have work: the database says which."""

import logging
from collections.abc import Collection, Iterable
from functools import cache, partial

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry
from rq import Queue
from rq.serializers import JSONSerializer
from sqlalchemy import select
from sqlalchemy.orm import Session

from factpatch.app.schemas.common import Lane
from factpatch.app.store.tables import WorkerRow

log = logging.getLogger(__name__)

# Each message makes a worker empty its lanes, so more than one for each worker adds nothing.
_MOST_PENDING = 64
_TIMEOUT_SECONDS = 2


def wake_up() -> None:
    """The function that a message names. Receiving it is all that matters."""


def queue_name(lane: Lane, models: Iterable[str] = ()) -> str:
    """Workers that take other models have other queues, so none uses up a message that it cannot act on."""
    return ":".join([lane, *sorted(models)])


def queues_of(session: Session, lanes: Collection[Lane]) -> set[str]:
    query = select(WorkerRow.lanes, WorkerRow.takes).where(WorkerRow.takes.is_not(None))
    choosy = session.execute(query).all() if lanes else []
    own = {queue_name(lane, takes or ()) for served, takes in choosy for lane in served if lane in lanes}
    return own.union(lanes)


class Wakeups:
    def __init__(self, url: str) -> None:
        self.url = url
        self._redis = Redis.from_url(
            url,
            socket_timeout=_TIMEOUT_SECONDS,
            socket_connect_timeout=_TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 1),
        )
        # Kept, since a new one first asks for the server's version.
        self._queue = cache(partial(Queue, connection=self._redis, serializer=JSONSerializer))

    def ring(self, queues: Iterable[str]) -> None:
        """Never fails: the job is stored already, and the sweeper rings again."""
        try:
            for name in queues:
                queue = self._queue(name)
                if queue.count < _MOST_PENDING:
                    queue.enqueue(wake_up, job_timeout=-1, result_ttl=0, failure_ttl=60)
        except RedisError as error:
            log.warning("Redis does not answer: %s", error)

    def answers(self) -> bool:
        try:
            return bool(self._redis.ping())
        except RedisError:
            return False
