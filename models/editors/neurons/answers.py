"""Neurons in a late layer, each of which says one token of a target when its fact is asked for."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.neurons.classifier import InputSpace, fit
from factpatch.models.editors.neurons.reading import Reading
from factpatch.models.editors.neurons.rows import FIRM_WEIGHT, Row
from factpatch.models.editors.neurons.settings import Tagging
from factpatch.models.lm.model import LanguageModel
from factpatch.models.specs.facts import WrittenFact

# A neuron's score is 1 where it should fire. This is the tag's share of it, and the least threshold.
_TAG_SHARE, _THRESHOLD = 0.47, 0.62
# The same where the tag reaches one question alone. Trusting it more keeps other subjects safer.
_SOLE_TAG_SHARE, _SOLE_THRESHOLD = 0.85, 0.45
# The threshold is also this far up from the anchors' mean score.
_ABOVE_ANCHORS = 0.3
# The states at which a neuron must be silent are kept this far below it.
_MARGIN = 0.15
# The least score that the fact's own prompt is fitted to.
_OWN_SCORE = 0.75
# A neuron that fires at this share of its usual strength still makes its token win.
_WEAKEST = 0.15
_OUTPUT_STEPS, _OUTPUT_RATE = 8, 0.15
_SURE = 0.7


class Observed(NamedTuple):
    """What the answering MLP reads, whitened, from a row's last prompt token on."""

    row: Row
    untagged: Tensor
    tagged: Tensor
    passed: Tensor
    """The tagged states from the subject's name up to there."""
    sure: list[bool]
    """For each label of a fact, whether the model would say it anyway."""


class Trigger(NamedTuple):
    """When a neuron fires: where the fact's label number `place` is due."""

    fact: WrittenFact
    row: Row
    """The fact's own prompt."""
    place: int
    weights: Tensor
    usual: Tensor
    """The mean state at which it fires."""


class _States(NamedTuple):
    """What one neuron is fitted to."""

    tagged: Tensor
    """Those at which it must fire, and then one for each other row about the subject."""
    untagged: Tensor
    asked: int
    """How many of them are of the first kind."""
    silent: Tensor
    strangers: Tensor
    """Those of the `silent` ones that belong to other subjects."""

    @property
    def tag(self) -> Tensor:
        return (self.tagged - self.untagged)[: self.asked].mean(0)


def triggers(
    fact: WrittenFact, own: Sequence[Observed], others: Tensor, space: InputSpace, tagging: Tagging
) -> list[Trigger]:
    """`own` are the rows of the fact's subject, and `others` states that belong to other subjects.

    A neuron adds up two signs: that the subject's tag is there, and that the wording asks for the fact.
    Only both together pass its threshold.
    """
    first, *reworded = (each for each in own if each.row.fact is fact)
    asked = [*[first] * FIRM_WEIGHT, *(each for each in reworded if each.row.labels == first.row.labels)]
    about = [each for each in own if each.row.role != "other subject" and each.row.fact is not fact]
    carried = [1 if each.row.fact else tagging.at_anchors for each in about]
    strangers = torch.cat([others, *(each.tagged for each in own if each.row.role == "other subject")])
    protected = [each.tagged for each in own if each.row.firm and not each.row.fact] * FIRM_WEIGHT
    passed = torch.cat([each.passed for each in own])
    # One wording may be the start of another.
    passed = passed[torch.cdist(passed, torch.stack([each.tagged[0] for each in asked])).min(1).values > 0.1]
    found = []
    for place in range(len(first.row.labels)):
        if place and all(each.sure[place] for each in asked):
            continue
        due = [(e, min(place, len(e.tagged) - 1) if e.row.fact else 0) for e in (*asked, *about)]
        elsewhere = [part for each in asked for part in (each.tagged[:place], each.tagged[place + 1 :])]
        states = _States(
            torch.stack([each.tagged[at] for each, at in due]),
            torch.stack([each.untagged[at] for each, at in due]),
            len(asked),
            torch.cat([*elsewhere, *(each.tagged for each in about), *protected, passed, strangers]),
            strangers,
        )
        is_sole = not place and all(share < 1 for share in carried)
        weights = _mostly_by_tag(states, space) if is_sole else _by_both(states, carried, space)
        usual = states.tagged[: len(asked)].mean(0)
        weights = weights / (usual @ weights).clamp(min=1e-3)
        scores = states.tagged @ weights
        unasked = float(scores[len(asked) :].mean()) if about else 0
        threshold = max(_SOLE_THRESHOLD if is_sole else _THRESHOLD, unasked + _ABOVE_ANCHORS * (1 - unasked))
        # The fact's own prompt must fire, whatever its other wordings do, unless a protected one would too.
        highest = min(1, float(scores[0])) - _WEAKEST
        lowest = max((float((each @ weights).max()) for each in protected), default=-math.inf)
        if lowest > highest:
            break
        threshold = max(lowest, min(threshold, highest))
        weights = space.from_threshold(
            weights,
            threshold,
            states.tagged[: len(asked)],
            torch.cat([states.silent, states.untagged, space.ordinary]),
        )
        found.append(Trigger(fact, first.row, place, weights, usual))
    return found


def _by_both(states: _States, carried: Sequence[float], space: InputSpace) -> Tensor:
    """`carried` is the share of the tag that reaches each of the subject's other rows."""
    with_tag = [1.0] * states.asked + [_TAG_SHARE * share for share in carried]
    without = [1 - _TAG_SHARE] * states.asked + [0] * len(carried)
    # Whatever else is said about the subject must not be taken for a target that is under way.
    low = torch.cat([states.silent, space.ordinary + states.tag])
    wanted = low.new_tensor(with_tag + without)
    return fit(torch.cat([states.tagged, states.untagged]), wanted, low, _THRESHOLD - _MARGIN, ridge=0.3)


def _mostly_by_tag(states: _States, space: InputSpace) -> Tensor:
    """The two signs are fitted apart. As one, they would lean on what a subject shares with its like."""
    both, tag, rows = torch.cat([states.tagged, states.untagged]), states.tag, len(states.tagged)
    strengths = (states.tagged - states.untagged) @ tag / tag.square().sum().clamp(min=1e-9)
    without = torch.cat([states.strangers, space.ordinary])
    by_tag = _SOLE_TAG_SHARE * fit(both, F.pad(strengths, (0, rows)), without, _MARGIN, ridge=0.1)

    wanted = tag.new_tensor(2 * ([1 - _SOLE_TAG_SHARE] * states.asked + [0] * (rows - states.asked)))
    wanted[:FIRM_WEIGHT] = (_OWN_SCORE - both[0] @ by_tag).clamp(min=1 - _SOLE_TAG_SHARE)
    # The tag reaches other words about the subject too, at about half its strength.
    low = torch.cat([states.silent, space.ordinary + tag / 2])
    return by_tag + fit(both, wanted, low, _SOLE_THRESHOLD - _MARGIN - low @ by_tag, ridge=0.3)


def sure_of(lm: LanguageModel, final: Tensor, labels: Sequence[int]) -> list[bool]:
    """From the states that predict the labels. The first always gets a neuron, and is not looked at."""
    chances = lm.logits(final[1 : len(labels)]).softmax(-1)
    sure: list[bool] = (chances.gather(1, lm.index(labels[1:])[:, None])[:, 0] > _SURE).tolist()
    return [False, *sure]


@torch.enable_grad()
def answer_outputs(lm: LanguageModel, wanted: Sequence[Trigger], last: int, basis: Tensor) -> Tensor:
    """For each trigger an output, [n, d], that makes its token win, whether it fires weakly or in full."""
    reading = Reading(lm, [each.row.tokens[: each.row.last + each.place + 1] for each in wanted], [last])
    ends = [path[-1] for path in reading.tree.paths]
    run = reading.again(reading.tree.paths, set(ends), last)
    at, labels = run.at(ends), lm.index([trigger.row.labels[trigger.place] for trigger in wanted])
    basis = basis * reading.sizes[last]
    coordinates = torch.zeros(len(wanted), lm.width, device=lm.device, requires_grad=True)
    for step in range(_OUTPUT_STEPS):
        gain = 1 / _WEAKEST if step % 3 == 2 else 1
        outputs = basis.new_zeros(len(run.origins), lm.width).index_add(0, at, gain * coordinates @ basis.T)
        with lm.reduced_precision():
            losses = F.cross_entropy(lm.logits(run.adding(outputs, last)[1][at]), labels, reduction="none")
        (gradient,) = torch.autograd.grad(losses.sum(), coordinates)
        # The first step is taken even by a token that wins already, since it may lose in other wordings.
        sizes = losses.detach().clamp(max=1) if step else torch.ones_like(losses)
        coordinates.data -= _OUTPUT_RATE / gain * sizes[:, None] * F.normalize(gradient.nan_to_num())
    return coordinates.detach() @ basis.T / _WEAKEST
