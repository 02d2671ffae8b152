"""Fine-tuning: a dense ΔW, trained on the targets. By default in one MLP, as in Zhu et al. 2020."""

from collections.abc import Sequence

import torch

from factpatch.models.editors.base import Editor, Rehearsal
from factpatch.models.editors.training.tuning import TuningSettings, departures, matrices, tune, tuning_values
from factpatch.models.lm.patch import Patch
from factpatch.models.memory import FLOAT, Part, of_changes
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.options import TuningOptions

_DEPTH = 0.4
# Adam moves every weight by about its rate, so the default is this share of the weights' root mean square.
_RATE = 0.006


def finetune(
    revision: Revision, facts: Sequence[WrittenFact], settings: TuningSettings, progress: Progress
) -> Patch:
    lm = revision.lm
    shapes = matrices(lm, settings.layers, settings.modules)
    changes = {name: torch.zeros(shape, device=lm.device) for name, shape in shapes.items()}
    tune(revision, facts, {name: [change] for name, change in changes.items()}, settings, progress)
    stored = {
        name: change.T if lm.projections[name].transposed else change for name, change in changes.items()
    }
    return Patch(dense={name: change.contiguous().cpu() for name, change in stored.items()})


def _resolve(revision: Revision, options: TuningOptions) -> TuningSettings:
    lm = revision.lm
    layer = int(_DEPTH * lm.depth)
    size = float(lm.weights.base(lm.name(layer, lm.architecture.down)).float().square().mean().sqrt())
    rate = _RATE * size / len(options.layers or [layer])
    return TuningSettings(**tuning_values(revision, options, layers=[layer], learning_rate=rate))


def _memory(revision: Revision, facts: Sequence[WrittenFact], options: TuningOptions) -> list[Part]:
    """Each change has a gradient and Adam's two moments."""
    settings = _resolve(revision, options)
    shapes = matrices(revision.lm, settings.layers, settings.modules)
    size = 4 * sum(shape.numel() for shape in shapes.values()) * FLOAT
    return [*of_changes(revision, shapes), Part("matrices in training", size)]


EDITOR = Editor(
    "finetune",
    finetune,
    options=TuningOptions,
    resolve=_resolve,
    stronger=TuningSettings.stronger,
    # It moves the keys of every layer above its own.
    order=-2,
    # Only a reference shows its edits, and that takes no training.
    rehearsal=Rehearsal(edits=4, held_out=2.5, at_subject=False),
    memory=_memory,
    departures=departures,
)
