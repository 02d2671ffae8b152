"""The store's connections, and its three kinds of transaction."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.orm import Session

from factpatch.app.schemas.common import Lane
from factpatch.app.settings import Settings
from factpatch.app.store.blobs import Blobs
from factpatch.app.store.engine import connect, lock_transitions
from factpatch.app.store.wakeups import Wakeups, queues_of


class Store:
    def __init__(self, settings: Settings) -> None:
        self.engine = connect(settings)
        self.blobs = Blobs(settings)
        self.wakeups = Wakeups(settings.redis_url) if settings.redis_url else None
        self._writer = self.engine.execution_options(writes=True)
        self.full = False
        """Whether the database had no room at this process's last sweep."""

    @property
    def place(self) -> str:
        return f"the database {self.engine.url.database}"

    def read(self) -> Session:
        return Session(self.engine, info={"full": self.full})

    @contextmanager
    def write(self) -> Iterator[Session]:
        """For a change that locks one row, such as a claim or a heartbeat."""
        with Session(self._writer, expire_on_commit=False) as session, session.begin():
            yield session

    @contextmanager
    def transition(self, author: str | None = None) -> Iterator[Session]:
        """For any other change. These run one at a time, so they cannot deadlock or pass each other."""
        with self.write() as session:
            session.info["author"] = author
            lock_transitions(session.connection())
            yield session
            queues = queues_of(session, lanes_to_wake(session)) if self.wakeups else set()
        if self.wakeups:
            self.wakeups.ring(queues)


def author_of(session: Session) -> str | None:
    """The name of the API key for which the transition is made."""
    return session.info.get("author")


def is_disk_full(session: Session) -> bool:
    """`Store.full`, for a session that reads."""
    return bool(session.info.get("full"))


def lanes_to_wake(session: Session) -> set[Lane]:
    """The lanes whose workers are woken once the transition commits."""
    lanes: set[Lane] = session.info.setdefault("lanes", set())
    return lanes
