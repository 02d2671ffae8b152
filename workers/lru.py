import threading
from collections.abc import Container
from typing import Generic, TypeVar

T = TypeVar("T")


class Lru(Generic[T]):
    """The most recently used values, within a budget of bytes. The newest is kept whatever its size."""

    def __init__(self, budget: float) -> None:
        self.budget = budget
        self._entries: dict[str, tuple[T, int]] = {}
        self._lock = threading.RLock()

    def get(self, key: str) -> T | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries[key] = self._entries.pop(key)
            return self._entries[key][0]

    def put(self, key: str, value: T, size: int, spared: Container[str] = ()) -> bool:
        """Whether others were dropped for it."""
        with self._lock:
            self._entries.pop(key, None)
            dropped = self.shrink(self.budget - size, spared)
            self._entries[key] = value, size
        return dropped

    def shrink(self, room: float, spared: Container[str] = ()) -> bool:
        """Drops the least recently used until the rest fit the room. Whether any was dropped."""
        with self._lock:
            before, used = len(self._entries), self.used()
            for key in [key for key in self._entries if key not in spared]:
                if used > room:
                    used -= self._entries.pop(key)[1]
            return len(self._entries) < before

    def used(self, keys: Container[str] | None = None) -> int:
        with self._lock:
            return sum(size for key, (_, size) in self._entries.items() if keys is None or key in keys)

    def values(self) -> list[T]:
        with self._lock:
            return [value for value, _ in self._entries.values()]

    def __contains__(self, key: str) -> bool:
        return key in self._entries
