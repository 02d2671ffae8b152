"""Tensors with a JSON summary, stored as safetensors so that loading one runs no code."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, TypeVar

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from factpatch.models.specs.base import Refusal

FORMAT = 1
MAPPED_FROM = 2**28
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Artifact:
    tensors: Mapping[str, Tensor]
    summary: Mapping[str, Any]
    _derived: dict[object, Any] = field(default_factory=dict, repr=False)

    def to_bytes(self) -> bytes:
        return safetensors.torch.save(*self._contents())

    def save(self, path: Path) -> None:
        """The same bytes, with no copy of them in memory, and while other threads go on."""
        tensors, metadata = self._contents()
        safetensors.torch.save_file(tensors, path, metadata)

    def _contents(self) -> tuple[dict[str, Tensor], dict[str, str]]:
        tensors, seen = {}, set()
        for name, tensor in self.tensors.items():
            # safetensors refuses tensors that share storage.
            storage = tensor.untyped_storage().data_ptr()
            tensors[name] = tensor.detach().contiguous().to("cpu", copy=storage in seen)
            seen.add(storage)
        header = json.dumps({"format": FORMAT, "summary": self.summary}, sort_keys=True, allow_nan=False)
        return tensors, {"factpatch": header}

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        with _parsing():
            tensors, size = safetensors.torch.load(data), int.from_bytes(data[:8], "little")
            return cls(tensors, _summary(json.loads(data[8 : 8 + size])["__metadata__"]))

    @classmethod
    def from_file(cls, path: Path, digest: str | None = None) -> Self:
        """A large file is mapped, so only the tensors that are used take memory. Never write to it again.

        A caller that has checked the file's SHA-256 gives it, to spare computing it again.
        """
        if path.stat().st_size < MAPPED_FROM:
            artifact = cls.from_bytes(path.read_bytes())
        else:
            with _parsing(), safe_open(path, "pt") as file:
                artifact = cls(
                    {name: file.get_tensor(name) for name in file.offset_keys()}, _summary(file.metadata())
                )
        if digest:
            vars(artifact)["digest"] = digest
        return artifact

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())

    @property
    def is_large(self) -> bool:
        return self.nbytes >= MAPPED_FROM

    @cached_property
    def digest(self) -> str:
        if not self.is_large:
            return hashlib.sha256(self.to_bytes()).hexdigest()
        with TemporaryDirectory() as folder:
            self.save(path := Path(folder, "artifact"))
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()

    def forget_derived(self) -> None:
        self._derived.clear()

    def derive(self, key: object, make: Callable[[], T]) -> T:
        """A value computed from this artifact, kept for as long as the artifact stays in memory."""
        if key not in self._derived:
            self._derived[key] = make()
        value: T = self._derived[key]
        return value


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        yield
    except (SafetensorError, KeyError, ValueError, TypeError) as error:
        raise Refusal("corrupt-artifact", f"This is not a whole factpatch artifact: {error}") from error


def _summary(metadata: Any) -> Any:
    header = json.loads(metadata["factpatch"])
    version, summary = header["format"], header["summary"]
    if version != FORMAT:
        raise Refusal(
            "unknown-format", f"The artifact has format {version}, not {FORMAT}. Upgrade factpatch."
        )
    return summary
