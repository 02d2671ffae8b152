"""Neurons in the last layer, each of which says one token of a target when its fact is asked for."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.neurons.classifier import InputSpace, fit
from factpatch.models.editors.neurons.reading import Reading
from factpatch.models.editors.neurons.rows import Row
from factpatch.models.editors.neurons.tags import K
from factpatch.models.lm.model import LanguageModel
from factpatch.models.specs.facts import WrittenFact

_OUTPUT_STEPS = 8
_SURE = 0.7


class Observed(NamedTuple):
    """What the last MLP reads, whitened, from a row's last prompt token on."""

    row: Row
    untagged: Tensor
    tagged: Tensor
    passed: Tensor
    """The tagged states from the subject's name up to there."""
    sure: list[bool]
    """For each label, whether the model would say it anyway."""


class Trigger(NamedTuple):
    """When a neuron fires: where the fact's label number `place` is due."""

    row: Row
    """The fact's own prompt."""
    place: int
    weights: Tensor
    gain: Tensor
    """How strongly it fires there."""


def triggers(
    fact: WrittenFact, own: Sequence[Observed], others: Tensor, space: InputSpace, threshold: float
) -> list[Trigger]:
    """`own` are the rows of the fact's subject, and `others` states that belong to other subjects.

    The weights are fitted to the sum of two signs: that the subject's tag is there, and that the fact is
    asked for. Only both together pass the threshold.
    """
    first, *reworded = (each for each in own if each.row.fact is fact)
    asked = [first, first, *(each for each in reworded if each.row.labels == first.row.labels)]
    about = [each for each in own if each.row.role != "other subject" and each.row.fact is not fact]
    later = [each.tagged for each in own if each.row.role == "other subject"]
    tag = torch.stack([each.tagged[0] - each.untagged[0] for each in asked]).mean(0)
    found = []
    for place in range(len(first.row.labels)):
        if place and all(each.sure[place] for each in asked):
            continue
        # Without the subject's name a wording has no tag, and nothing but its words sets it apart.
        wanted = [(e.tagged[place], 1 + K["veto"]) for e in asked] + [(e.untagged[place], 1) for e in asked if e.row.site]
        for each in about:
            at = min(place, len(each.untagged) - 1) if each.row.fact else 0
            wanted += [(each.tagged[at], K["veto"]), (each.untagged[at], 0)]
        elsewhere = [each.tagged[:place] for each in asked] + [each.tagged[place + 1 :] for each in asked]
        # Whatever else is said about the subject must not be taken for a target that is under way.
        ordinary = [space.ordinary, space.ordinary + tag]
        passed = torch.cat([each.passed for each in own])
        # One wording may be the start of another.
        elsewhere.append(passed[torch.cdist(passed, torch.stack([e.tagged[0] for e in asked])).min(1).values > 0.1])
        low = torch.cat([*elsewhere, *(each.tagged for each in about), *later, others, *ordinary])
        states, values = zip(*wanted, strict=True)
        weights = fit(torch.stack(states), low.new_tensor(values), low, K["veto"] + K.get("ceil", 0), K["ridge"], K["soft"])
        high = (torch.stack(states[: len(asked)]) @ weights).mean()
        unasked = [each.tagged[min(place, len(each.untagged) - 1) if each.row.fact else 0] @ weights for each in about]
        floor = torch.stack(unasked).mean() if unasked else high / 2
        weights = (weights - floor * space.one) / (high - floor).clamp(min=1e-3)
        # The fact's own prompt must fire, whatever its other wordings do.
        cut = (first.tagged[place] @ weights - 2 * K["weak"]).clamp(max=threshold)
        weights = (weights - cut * space.one) / (1 - cut)
        found.append(Trigger(first.row, place, weights, first.tagged[place] @ weights))
    return found


def sure_of(lm: LanguageModel, final: Tensor, labels: Sequence[int]) -> list[bool]:
    """From the states that predict the labels. The first always gets a neuron, and is not looked at."""
    chances = lm.logits(final[1 : len(labels)]).softmax(-1)
    sure: list[bool] = (chances.gather(1, lm.index(labels[1:])[:, None])[:, 0] > _SURE).tolist()
    return [False, *sure]


@torch.enable_grad()
def answer_outputs(lm: LanguageModel, wanted: Sequence[Trigger], last: int, basis: Tensor) -> Tensor:
    """For each trigger an output, [n, d], that makes its token win, whether it fires weakly or in full."""
    rows = [trigger.row.tokens[: trigger.row.last + trigger.place + 1] for trigger in wanted]
    reading = Reading(lm, rows, [last])
    ends = [path[-1] for path in reading.tree.paths]
    run = reading.again(reading.tree.paths, set(ends), last)
    at, labels = run.at(ends), lm.index([trigger.row.labels[trigger.place] for trigger in wanted])
    basis = basis * reading.sizes[last]
    coordinates = torch.zeros(len(wanted), lm.width, device=lm.device, requires_grad=True)
    for step in range(_OUTPUT_STEPS):
        gain = 1 / K["weak"] if step % 3 == 2 else 1
        outputs = basis.new_zeros(len(run.origins), lm.width).index_add(0, at, gain * coordinates @ basis.T)
        losses = F.cross_entropy(lm.logits(run.adding(outputs, last)[1][at]), labels, reduction="none")
        (gradient,) = torch.autograd.grad(losses.sum(), coordinates)
        # The first step is taken even by a token that wins already, since it may lose in other wordings.
        sizes = losses.detach().clamp(max=1) if step else torch.ones_like(losses)
        coordinates.data -= K.get("orate", .3) / gain * sizes[:, None] * F.normalize(gradient.nan_to_num())
    if K.get("say"): print("out", coordinates.norm(dim=1).mean(), losses.mean(), losses.max())
    return coordinates.detach() @ basis.T / K["weak"]
