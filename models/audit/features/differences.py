"""Which tensors differ between a model and its reference, and in what way."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from factpatch.models.audit.features.attribution import Attribution, attribute
from factpatch.models.audit.features.rounding import rounding_of
from factpatch.models.audit.features.spectra import is_exact, rank_amid_rounding, rank_at_gap, singular_values
from factpatch.models.lm.model import LanguageModel
from factpatch.models.progress import Progress, silent
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.scans import TensorChange

_SHOWN_VALUES = 256


@dataclass(frozen=True)
class Differences(Attribution):
    tensors: list[TensorChange]
    down: dict[int, tuple[TensorChange, Tensor]]
    """By layer, each down-projection that differs by more than rounding, with the difference as [d, d_k]."""
    clipped: list[str]
    """The rounded tensors in which some weights have moved further than to the nearest level."""

    @property
    def clean(self) -> bool:
        return not self.clipped and all(tensor.change == "rounding" for tensor in self.tensors)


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


@torch.no_grad()
def differences(revision: Revision, reference: Revision, progress: Progress = silent) -> Differences:
    lm = revision.lm
    check_comparable(lm, reference.lm)
    in_block = re.compile(rf"{re.escape(lm.architecture.blocks)}\.(\d+)\.")
    tensors, down = dict[str, TensorChange](), dict[int, tuple[str, Tensor]]()
    clipped, exact = list[str](), set[str]()
    for done, (name, new, old) in enumerate(_pairs(revision, reference)):
        progress("comparing weights", done, len(lm.parameters))
        if torch.equal(new.float(), old.float()):
            continue
        if not (new.isfinite().all() and old.isfinite().all()):
            raise Refusal(
                "bad-checkpoint", f"{name} holds numbers that are not finite, in the model or its reference."
            )
        layer = int(found[1]) if (found := in_block.match(name)) else None
        change, norm = new.float() - old.float(), float(old.float().norm())
        size = float(change.norm()) / max(norm, 1e-12)
        rounded = rounding_of(new, old)
        tensors[name] = TensorChange(
            name=name, layer=layer, change="rounding" if rounded else "dense", size=size
        )
        clipped += [name] * (rounded == "in order")
        if rounded or layer is None or change.dim() != 2:
            continue
        values = singular_values(change)
        rank = rank_at_gap(change, values, norm)
        tensors[name] = _ranked(tensors[name], rank)
        if rank and is_exact(values, rank):
            exact.add(name)
        if name == lm.name(layer, lm.architecture.down):
            shown = values[: max(_SHOWN_VALUES, (rank or 0) + 32)].tolist()
            tensors[name] = tensors[name].model_copy(update={"singular_values": shown})
            down[layer] = name, (change.T if lm.down(layer).transposed else change).cpu()

    causes = attribute(lm, tensors.values(), exact)
    if any(tensor.change == "rounding" for tensor in tensors.values()):
        # Rounding's noise can fill the gap below an edit.
        ranks = {tensors[name].rank for name, _ in down.values()}
        for name, change in (down[layer] for layer in causes.rewritten if layer in down):
            tensors[name] = _ranked(tensors[name], tensors[name].rank or rank_amid_rounding(change, ranks))
        causes = attribute(lm, tensors.values(), exact)
    return Differences(
        **vars(causes),
        tensors=list(tensors.values()),
        down={layer: (tensors[name], change) for layer, (name, change) in down.items()},
        clipped=clipped,
    )


def _ranked(tensor: TensorChange, rank: int | None) -> TensorChange:
    return tensor.model_copy(update={"change": "low_rank", "rank": rank}) if rank else tensor
