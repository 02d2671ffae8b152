"""The models, patches and artifacts in a worker's memory. All are caches of what the store has committed."""

import gc
import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch

from factpatch.app import sources
from factpatch.app.errors import Invalid
from factpatch.app.settings import Settings
from factpatch.app.store import lineage
from factpatch.app.store.blobs import Damaged
from factpatch.app.store.db import Store
from factpatch.app.store.folder import demand_room
from factpatch.app.store.lineage import Weights
from factpatch.models.artifact import Artifact
from factpatch.models.lm import loading
from factpatch.models.lm.devices import DTYPES
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.patch import Patch
from factpatch.models.memory import Part
from factpatch.models.progress import Progress, silent
from factpatch.workers.capacity import measure
from factpatch.workers.estimates import DoesNotFit, demand, of_models
from factpatch.workers.lru import Lru

log = logging.getLogger(__name__)

DOWNLOADING = "downloading"
_LOADING = "loading the model"
T = TypeVar("T")

# The default budgets, as shares of the memory. Two workers on one host leave a quarter of it for their work.
_MODELS_SHARE, _GPU_MODELS_SHARE, _ARTIFACTS_SHARE = 1 / 4, 1 / 2, 1 / 8


def fetch(source: str, commit: str | None, progress: Progress) -> Path:
    if not sources.is_folder(source):
        progress(DOWNLOADING, 0, 1)
        return loading.download(source, commit, partial(demand_room, what=f"Downloading {source}"))
    if not Path(source).is_dir():
        raise Invalid("no-such-folder", f"There is no folder {source}.", field="source", value=source)
    return Path(source)


class Loaded:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings = settings
        self._store = store
        self.capacity = room = measure(settings.device)
        usual = room.memory * _MODELS_SHARE if room.gpu is None else room.gpu * _GPU_MODELS_SHARE
        self._models = Lru[LanguageModel]((settings.model_memory_gb or 0) * 2**30 or usual)
        # Half each, or one large artifact would drive out every patch, and any patch the statistics.
        files = ((settings.artifact_memory_gb or 0) * 2**30 or room.memory * _ARTIFACTS_SHARE) / 2
        self._patches, self._artifacts = Lru[Patch](files), Lru[Artifact](files)
        self._last_held = time.monotonic()
        self._locks: dict[str, threading.Lock] = {}
        self._next_in_line: dict[str, threading.Lock] = {}
        self._bases: dict[str, str] = {}
        self._kept: list[str] = []

    @contextmanager
    def hold(self, wanted: Sequence[Weights], progress: Progress = silent) -> Iterator[list[LanguageModel]]:
        """The base model of each, for this thread alone. Locks are taken in one order, against deadlock."""
        bases = {weights.base: weights for weights in wanted}
        with ExitStack() as stack:
            for base in sorted(bases):
                # A plain lock could go back, time after time, to the thread that has just let go of it.
                with self._next_in_line.setdefault(base, threading.Lock()):
                    stack.enter_context(self._locks.setdefault(base, threading.Lock()))
            held: dict[str, LanguageModel] = {}
            for base, each in bases.items():
                held[base] = self._models.get(base) or self._load(each, held.values(), progress)
                self._keep(base, held[base])
                # Again afterwards, since patches make it grow.
                stack.callback(self._keep, base, held[base])
            self._bases = self._bases | {weights.model: weights.base for weights in wanted}
            yield [held[weights.base] for weights in wanted]

    @contextmanager
    def keeping(self, model: str) -> Iterator[None]:
        """Once loaded, its base stays so, even while no thread holds it."""
        self._kept.append(model)
        try:
            yield
        finally:
            self._kept.remove(model)

    def admit(self, parts: Sequence[Part]) -> None:
        """Refuses work that cannot fit, and unloads idle models that are in its way."""
        demand(self.capacity, parts)
        gpu, busy = self.capacity.gpu, self._busy()
        needed = sum(part.size for part in parts if gpu is None or part.on_device)
        if self._models.shrink((gpu or self.capacity.memory) - needed + self._models.used(busy), busy):
            _give_back()

    def shed(self) -> None:
        """Frees all that is not in use."""
        self._models.shrink(0, self._busy())
        self._patches.shrink(0)
        self._artifacts.shrink(0)
        _give_back()

    def after_job(self) -> None:
        """Another worker may share the GPU, and nothing counts what a job has derived there."""
        self._last_held = time.monotonic()
        if self.capacity.gpu is not None:
            for artifact in self._artifacts.values():
                artifact.forget_derived()
            for lm in self._models.values():
                lm.memo.pop("compared", None)
            _give_back()

    def unload_if_idle(self, seconds: float) -> None:
        if time.monotonic() - self._last_held >= seconds and self._models.shrink(0, self._busy()):
            _give_back()

    def save(self, artifact: Artifact) -> str:
        """A large one goes through a file: its bytes would take twice its memory, and hold up the lease."""
        if not artifact.is_large:
            return self._store.blobs.put(artifact.to_bytes())
        self._store.blobs.demand_room(artifact.nbytes, "Storing a file")
        with self._store.blobs.scratch() as folder:
            artifact.save(folder / "artifact")
            # safetensors writes files that only their owner can read.
            (folder / "artifact").chmod(0o644)
            return self._store.blobs.adopt(folder / "artifact")

    def set_weights(self, lm: LanguageModel, weights: Weights) -> None:
        """Reads only the patches that the model does not hold. A cache would miss every time on too many."""
        if lm.memo.get("served") != (weights.digest, lm.weights.held):
            wanted, held = [*(weights.snapshot or ())[:1], *weights.patches], lm.weights.summed
            if held and wanted[: len(held)] == held:
                lm.weights.add([self.patch(digest) for digest in wanted[len(held) :]])
            else:
                lm.weights.set(self.patches(weights))
            lm.memo["served"] = weights.digest, lm.weights.held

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
        return self._read(self._patches, digest, partial(Patch.from_artifact, digest=digest))

    def artifact(self, digest: str) -> Artifact:
        return self._read(self._artifacts, digest, lambda artifact: artifact)

    def names(self) -> list[str]:
        return sorted(name for name, base in self._bases.items() if base in self._models)

    def _busy(self) -> set[str]:
        """Unloading one of these would free nothing."""
        kept = {base for model, base in self._bases.items() if model in self._kept}
        return kept | {base for base, lock in list(self._locks.items()) if lock.locked()}

    def _keep(self, base: str, lm: LanguageModel) -> None:
        if self._models.put(base, lm, lm.nbytes + lm.weights.bytes_on(lm.device), self._busy()):
            _give_back()

    def _load(self, weights: Weights, beside: Collection[LanguageModel], progress: Progress) -> LanguageModel:
        checkpoint, settings, blobs = weights.checkpoint, self._settings, self._store.blobs
        progress(DOWNLOADING if blobs.remote else _LOADING, 0, 1)
        folder = blobs.base(weights.base) or fetch(weights.source, checkpoint.hub_commit, progress)
        progress(_LOADING, 0, 1)
        usual = "float32" if self.capacity.gpu is None else checkpoint.dtype
        each = DTYPES[usual if settings.dtype == "auto" else settings.dtype].itemsize
        try:
            self.admit([*of_models(beside), Part("weights", checkpoint.parameters * each)])
        except DoesNotFit:
            self.admit([*of_models(beside), Part("weights", loading.count_parameters(folder) * each)])
        if self._models.shrink(self._models.budget - checkpoint.parameters * each, self._busy()):
            _give_back()
        return loading.load(
            folder,
            expected=checkpoint.digests,
            device=settings.device,
            dtype=settings.dtype,
            forward=checkpoint.fit.forward,
        )

    def _read(self, cache: Lru[T], digest: str, parse: Callable[[Artifact], T]) -> T:
        value = cache.get(digest)
        if value is None:
            with self._store.blobs.checked_file(digest) as path:
                value = parse(Artifact.from_file(path, digest))
                cache.put(digest, value, path.stat().st_size)
        return value


def _give_back() -> None:
    """A model's modules refer to each other, and CUDA's allocator keeps what it once had."""
    gc.collect()
    torch.cuda.empty_cache()
