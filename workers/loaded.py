"""The models, patches and artifacts in a worker's memory. All are caches of what the store has committed."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from factpatch.app import sources
from factpatch.app.settings import Settings
from factpatch.app.store import lineage
from factpatch.app.store.blobs import Damaged
from factpatch.app.store.db import Store
from factpatch.app.store.lineage import Weights
from factpatch.models.artifact import Artifact
from factpatch.models.lm import loading
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.patch import Patch
from factpatch.models.supplies import Progress, silent
from factpatch.workers.lru import Lru

log = logging.getLogger(__name__)

DOWNLOADING = "downloading"
T = TypeVar("T")

_MOST_BYTES_PER_PARAMETER = 4


def fetch(source: str, commit: str | None, progress: Progress) -> Path:
    if sources.is_folder(source):
        return Path(source)
    progress(DOWNLOADING, 0, 1)
    return loading.download(source, commit)


class Loaded:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings = settings
        self._store = store
        self._models = Lru[LanguageModel](settings.model_memory_gb)
        self._parsed = Lru[Any](settings.artifact_memory_gb)
        self._locks: dict[str, threading.Lock] = {}
        self._bases: dict[str, str] = {}

    @contextmanager
    def hold(self, wanted: Sequence[Weights], progress: Progress = silent) -> Iterator[list[LanguageModel]]:
        """The base model of each, for this thread alone. Locks are taken in one order, against deadlock."""
        bases = {weights.base: weights for weights in wanted}
        with ExitStack() as stack:
            for base in sorted(bases):
                stack.enter_context(self._locks.setdefault(base, threading.Lock()))
            held = {
                base: self._models.get(base) or self._load(each, progress) for base, each in bases.items()
            }
            self._bases = self._bases | {weights.model: weights.base for weights in wanted}
            yield [held[weights.base] for weights in wanted]

    def patches(self, weights: Weights, *, sites: bool = False) -> list[Patch]:
        """Those that give the weights. With `sites` they hold the whole key history too."""
        try:
            summed = [self.patch(digest) for digest in (weights.snapshot or ())[: 1 + sites]]
        except Damaged as damage:
            log.warning("%s is loaded without its snapshot. %s", weights.ref, damage)
            with self._store.read() as session:
                digests = lineage.all_patches(session, weights.model, weights.revision)
            return [self.patch(digest) for digest in digests]
        return [*summed, *map(self.patch, weights.patches)]

    def patch(self, digest: str) -> Patch:
        return self._parse(digest, partial(Patch.from_bytes, digest=digest))

    def artifact(self, digest: str) -> Artifact:
        return self._parse(digest, Artifact.from_bytes)

    def names(self) -> list[str]:
        return sorted(name for name, base in self._bases.items() if base in self._models)

    def _load(self, weights: Weights, progress: Progress) -> LanguageModel:
        checkpoint, settings = weights.checkpoint, self._settings
        folder = fetch(weights.source, checkpoint.hub_commit, progress)
        progress("loading the model", 0, 1)
        self._models.make_room(checkpoint.parameters * _MOST_BYTES_PER_PARAMETER)
        lm = loading.load(folder, expected=checkpoint.digests, device=settings.device, dtype=settings.dtype)
        return self._models.put(weights.base, lm, lm.nbytes)

    def _parse(self, digest: str, parse: Callable[[bytes], T]) -> T:
        value: T | None = self._parsed.get(digest)
        if value is None:
            content = self._store.blobs.get(digest)
            value = parse(content)
            self._parsed.put(digest, value, len(content))
        return value
