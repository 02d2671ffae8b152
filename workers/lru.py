import threading
from typing import Generic, TypeVar

T = TypeVar("T")


class Lru(Generic[T]):
    """The most recently used values, within a budget of bytes. The newest is kept whatever its size."""

    def __init__(self, gigabytes: float) -> None:
        self._budget = gigabytes * 2**30
        self._entries: dict[str, tuple[T, int]] = {}
        self._lock = threading.RLock()

    def get(self, key: str) -> T | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries[key] = self._entries.pop(key)
            return self._entries[key][0]

    def put(self, key: str, value: T, size: int) -> T:
        with self._lock:
            self.make_room(size)
            self._entries[key] = value, size
        return value

    def make_room(self, size: int) -> None:
        with self._lock:
            used = sum(held for _, held in self._entries.values())
            while self._entries and used + size > self._budget:
                used -= self._entries.pop(next(iter(self._entries)))[1]

    def __contains__(self, key: str) -> bool:
        return key in self._entries
