"""LoRA (Hu et al. 2022): ΔW = b·a in every block, trained on the targets from b = 0."""

from collections.abc import Sequence

import torch

from factpatch.models.editors.base import Editor, Rehearsal
from factpatch.models.editors.training.tuning import TuningSettings, departures, matrices, tune, tuning_values
from factpatch.models.lm.patch import LowRank, Patch
from factpatch.models.memory import FLOAT, Part, of_changes
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.options import LoraOptions


class LoraSettings(TuningSettings):
    rank: int = 8


def lora(
    revision: Revision, facts: Sequence[WrittenFact], settings: LoraSettings, progress: Progress
) -> Patch:
    lm, generator = revision.lm, torch.Generator().manual_seed(settings.seed)
    factors = {
        name: (
            (torch.randn(settings.rank, inputs, generator=generator, device="cpu") / inputs**0.5).to(
                lm.device
            ),
            torch.zeros(outputs, settings.rank, device=lm.device),
        )
        for name, (outputs, inputs) in matrices(lm, settings.layers, settings.modules).items()
    }
    tune(revision, facts, factors, settings, progress)
    return Patch({name: LowRank(b.cpu(), a.cpu()) for name, (a, b) in factors.items()})


def _resolve(revision: Revision, options: LoraOptions) -> LoraSettings:
    layers = list(range(revision.lm.depth))
    return LoraSettings(**tuning_values(revision, options, layers=layers, learning_rate=5e-3))


def _memory(revision: Revision, facts: Sequence[WrittenFact], options: LoraOptions) -> list[Part]:
    """The factors are small, but each matrix's product is held in float32 once the patch is applied."""
    settings = _resolve(revision, options)
    shapes = matrices(revision.lm, settings.layers, settings.modules)
    unsummed = shapes.keys() - {name for patch in revision.patches for name in patch.names}
    size = sum(shapes[name].numel() for name in unsummed) * FLOAT
    return [*of_changes(revision, shapes), Part("matrices in training", size)]


EDITOR = Editor(
    "lora",
    lora,
    options=LoraOptions,
    resolve=_resolve,
    stronger=TuningSettings.stronger,
    # It moves the keys of every layer.
    order=-2,
    # Only a reference shows its edits, and that takes no training.
    rehearsal=Rehearsal(edits=4, held_out=2.5, at_subject=False),
    memory=_memory,
    departures=departures,
)
