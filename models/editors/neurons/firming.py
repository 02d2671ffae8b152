"""Making the precise editor's facts survive a rounding of the weights.

What rounding breaks first is the hint at a name: it weakens, and the tag above it stays off. So the hint's
threshold is lowered until the facts' own prompts have some to spare. Similar names then get it sooner too.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.neurons.classifier import input_space
from factpatch.models.editors.neurons.rewiring import GAIN, owners
from factpatch.models.editors.neurons.settings import PreciseSettings
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.forms import prompt_of, reworded
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.patch import LowRank, Patch
from factpatch.models.lm.reading import input_of, mlp_entry
from factpatch.models.lm.tree import Tree
from factpatch.models.revision import Revision
from factpatch.models.specs.edits import Rounding
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.text import find_phrase

# A hint is meant to be 1, and the tag needs about half of that.
_LEAST_HINT: dict[Rounding, float] = {"float16": 0.7, "bfloat16": 0.7, "8bit": 1.0, "4bit": 1.25}
# With less, the name is another neuron's: one that opens a text is recognised in another layer.
_FAINT = 0.2


@torch.no_grad()
def firmed(
    revision: Revision, facts: Sequence[WrittenFact], settings: PreciseSettings, rounding: Rounding
) -> Patch:
    statistics, active = revision.supplies.get(settings.statistics), {f.identity: f for f in revision.facts}
    lm, wanted, patch = revision.load(), {fact.identity for fact in facts}, Patch()
    hints = {
        at: served
        for at, served in owners(revision).items()
        if at[0] < settings.tag_layer and wanted & {*served}
    }
    for layer in sorted({layer for layer, _ in hints}):
        (name, start), *_ = lm.neuron_inputs(layer)
        own = {
            start + index: [active[i] for i in served if i in active]
            for (at, index), served in hints.items()
            if at == layer
        }
        spared = {row: _protected(served) for row, served in own.items()}
        asked = list(dict.fromkeys(fact for each in (*own.values(), *spared.values()) for fact in each))
        peaks = dict(zip(asked, _peaks(lm, layer, asked), strict=True))
        raises = []
        for row, served in own.items():
            given = [hint for fact in served if (hint := float(peaks[fact][row])) > _FAINT]
            room = [-float(peaks[fact][row]) for fact in spared[row]]
            lack = _LEAST_HINT[rounding] - min(given, default=torch.inf)
            raises.append(round(max(0, min([lack, *room])), 2))
        space = input_space(statistics, layer, lm.device)
        rows = F.one_hot(torch.tensor(list(own)), len(lm.projections[name].matrix)).T.float()
        by = rows @ torch.tensor(raises, dtype=torch.float32)[:, None]
        if by.any():
            patch += Patch({name: LowRank(by, GAIN * (space.white @ space.one)[None].cpu())})
    return patch


def _protected(facts: Sequence[WrittenFact]) -> list[WrittenFact]:
    """The prompts to protect that are about other subjects, and so must get no hint."""
    return [reworded(f, text) for f in facts for text in f.protect if not find_phrase(text, f.subject or "")]


def _peaks(lm: LanguageModel, layer: int, facts: Sequence[WrittenFact]) -> list[Tensor]:
    """For each prompt, the most that each of the layer's neurons gets at any token."""
    entry = mlp_entry(lm, layer)

    def work(prompts: list[list[int]]) -> list[Tensor]:
        forward = lm.forward(tree := Tree(prompts))
        scores = entry(input_of(entry, forward.run).to(lm.dtype)).float() / GAIN
        return [scores[forward.at(path)].amax(0).cpu() for path in tree.paths]

    return in_batches([prompt_of(lm, fact).tokens for fact in facts], work, size=len, budget=lm.budget())
