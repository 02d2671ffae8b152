"""Which tensors differ between a model and its reference, and in what way."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from factpatch.models.lm.model import LanguageModel
from factpatch.models.progress import Progress, silent
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.scans import TensorChange

_GAP = 3
_SHOWN_VALUES = 256
# The smallest few singular values of any nearly square matrix fall away steeply.
_LARGEST_RANK = 0.9


@dataclass(frozen=True)
class Differences:
    tensors: list[TensorChange]
    down: dict[int, tuple[TensorChange, Tensor]]
    """By layer, each down-projection that differs by more than rounding, with the difference as [d, d_k]."""
    widespread: bool
    """Whether dense change reaches most blocks, as after a fine-tune."""

    @property
    def rewritten(self) -> bool:
        """Whether a few blocks alone have changed densely, as after UnKE."""
        return not self.widespread and any(t.change == "dense" and t.layer is not None for t in self.tensors)

    @property
    def clean(self) -> bool:
        return all(tensor.change == "rounding" for tensor in self.tensors)


def check_comparable(lm: LanguageModel, reference: LanguageModel) -> None:
    shapes = [{name: p.shape for name, p in model.parameters.items()} for model in (lm, reference)]
    if lm.shape != reference.shape or shapes[0] != shapes[1]:
        raise Refusal(
            "wrong-reference",
            f"The reference, {reference.shape}, has other tensors than the audited model, {lm.shape}. "
            'Name a reference of the same architecture and size, or audit with "none".',
            field="reference",
        )


def _pairs(revision: Revision, reference: Revision) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Each tensor that may differ, and the reference's."""
    old = reference.load().parameters
    if revision.lm.weights is reference.lm.weights:
        patches = (*revision.patches, revision.draft, *reference.patches, reference.draft)
        old = {name: old[name].to("cpu", copy=True) for name in old if any(name in p.names for p in patches)}
    new = revision.load().parameters
    return ((name, new[name], tensor.to(new[name].device)) for name, tensor in old.items())


def _only_rounded(new: Tensor, old: Tensor) -> bool:
    """Whether one is the other in half precision."""
    casts = (
        (a.to(dtype), b) for a, b in ((old, new), (new, old)) for dtype in (torch.bfloat16, torch.float16)
    )
    return any(torch.equal(cast.float(), other.float()) for cast, other in casts)


def singular_values(matrix: Tensor) -> Tensor:
    """In falling order. From the smaller Gram matrix, which is many times faster than an SVD."""
    wide = (matrix if len(matrix) <= len(matrix.T) else matrix.T).double()
    squares: Tensor = torch.linalg.eigvalsh(wide @ wide.T).flip(0)
    return squares.clamp(min=1e-14 * float(squares[0])).sqrt()


def rank_of(values: Tensor) -> int | None:
    """How many singular values lie above the last gap, if there is one."""
    gaps = (values[:-1] > _GAP * values[1:])[: int(_LARGEST_RANK * len(values))].nonzero()
    return int(gaps[-1]) + 1 if len(gaps) else None


@torch.no_grad()
def differences(revision: Revision, reference: Revision, progress: Progress = silent) -> Differences:
    lm = revision.lm
    check_comparable(lm, reference.lm)
    in_block = re.compile(rf"{re.escape(lm.architecture.blocks)}\.(\d+)\.")
    tensors, down = [], {}
    for done, (name, new, old) in enumerate(_pairs(revision, reference)):
        progress("comparing weights", done, len(lm.parameters))
        if torch.equal(new.float(), old.float()):
            continue
        if not (new.isfinite().all() and old.isfinite().all()):
            raise Refusal(
                "bad-checkpoint", f"{name} holds numbers that are not finite, in the model or its reference."
            )
        layer = int(found[1]) if (found := in_block.match(name)) else None
        change = new.float() - old.float()
        size = float(change.norm() / old.float().norm().clamp(min=1e-12))
        if _only_rounded(new, old):
            tensors.append(TensorChange(name=name, layer=layer, change="rounding", size=size))
            continue
        values = singular_values(change) if layer is not None and change.dim() == 2 else None
        rank = None if values is None else rank_of(values)
        tensor = TensorChange(
            name=name, layer=layer, change="low_rank" if rank else "dense", size=size, rank=rank
        )
        if layer is not None and values is not None and name == lm.name(layer, lm.architecture.down):
            shown = values[: max(_SHOWN_VALUES, (rank or 0) + 32)].tolist()
            tensor = tensor.model_copy(update={"singular_values": shown})
            down[layer] = tensor, (change.T if lm.down(layer).transposed else change).cpu()
        tensors.append(tensor)
    dense = {tensor.layer for tensor in tensors if tensor.change == "dense"} - {None}
    return Differences(tensors, down, widespread=2 * len(dense) > lm.depth)
