"""Tensors with a JSON summary, stored as safetensors so that loading one runs no code."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, TypeVar

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from factpatch.models.specs.base import Refusal

FORMAT = 1
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Artifact:
    tensors: Mapping[str, Tensor]
    summary: Mapping[str, Any]
    _derived: dict[object, Any] = field(default_factory=dict, repr=False)

    def to_bytes(self) -> bytes:
        # Copies, because safetensors refuses tensors that share storage.
        tensors = {name: t.detach().contiguous().to("cpu", copy=True) for name, t in self.tensors.items()}
        header = json.dumps({"format": FORMAT, "summary": self.summary}, sort_keys=True, allow_nan=False)
        return safetensors.torch.save(tensors, metadata={"factpatch": header})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        try:
            tensors = safetensors.torch.load(data)
            size = int.from_bytes(data[:8], "little")
            header = json.loads(json.loads(data[8 : 8 + size])["__metadata__"]["factpatch"])
            version, summary = header["format"], header["summary"]
        except (SafetensorError, KeyError, ValueError, TypeError) as error:
            raise Refusal("corrupt-artifact", f"This is not a whole factpatch artifact: {error}") from error
        if version != FORMAT:
            raise Refusal(
                "unknown-format", f"The artifact has format {version}, not {FORMAT}. Upgrade factpatch."
            )
        return cls(tensors, summary)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()

    def derive(self, key: object, make: Callable[[], T]) -> T:
        """A value computed from this artifact, kept for as long as the artifact stays in memory."""
        if key not in self._derived:
            self._derived[key] = make()
        value: T = self._derived[key]
        return value
