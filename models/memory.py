"""The parts of an estimate of memory. Only what must be held at one time counts, and no activations."""

from collections.abc import Collection
from typing import NamedTuple

from factpatch.models.revision import Revision

FLOAT = 4


class Part(NamedTuple):
    name: str
    size: int
    on_device: bool = True
    """With the model. The others are in main memory, also where the model is on a GPU."""


def of_changes(revision: Revision, drafted: Collection[str] = ()) -> list[Part]:
    """Each changed parameter has a pristine copy, and those of committed patches a sum in float32."""
    known, summed = revision.lm.parameters, {name for patch in revision.patches for name in patch.names}
    names = {*summed, *drafted}
    return [
        Part("pristine copies", sum(known[name].nbytes for name in known.keys() & names), on_device=False),
        Part("patches", sum(known[name].numel() * FLOAT for name in known.keys() & summed)),
    ]


def statistics_size(key_width: int, layers: int) -> int:
    return layers * key_width**2 * FLOAT


def of_solving(key_width: int, stored: int, solved: int) -> list[Part]:
    """Each layer keeps its L⁻¹. The peak is the last one's C and L, in float64."""
    return [
        Part("statistics", statistics_size(key_width, stored), on_device=False),
        Part("solver", statistics_size(key_width, solved) + 2 * 8 * key_width**2),
    ]
