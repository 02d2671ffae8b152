"""An RQ queue for each lane. Its messages only say that there may be work: the database says which."""

import logging
from collections.abc import Iterable

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry
from rq import Queue
from rq.serializers import JSONSerializer

from factpatch.app.schemas.common import Lane

log = logging.getLogger(__name__)

# Each message makes a worker empty its lanes, so more than one for each worker adds nothing.
_MOST_PENDING = 64
_TIMEOUT_SECONDS = 2


def wake_up() -> None:
    """The function that a message names. Receiving it is all that matters."""


class Wakeups:
    def __init__(self, url: str) -> None:
        self.url = url
        self._redis = Redis.from_url(
            url,
            socket_timeout=_TIMEOUT_SECONDS,
            socket_connect_timeout=_TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 1),
        )

    def ring(self, lanes: Iterable[Lane]) -> None:
        """Never fails: the job is stored already, and the sweeper rings again."""
        try:
            for lane in lanes:
                queue = Queue(lane, connection=self._redis, serializer=JSONSerializer)
                if queue.count < _MOST_PENDING:
                    queue.enqueue(wake_up, job_timeout=-1, result_ttl=0)
        except RedisError as error:
            log.warning("Redis does not answer: %s", error)

    def answers(self) -> bool:
        try:
            return bool(self._redis.ping())
        except RedisError:
            return False
