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

# A neuron's score is 1 where it should fire. This is its least threshold, and the most that it should
# score at other words about the subject.
_THRESHOLD, _ELSEWHERE = 0.5, 0.14
# The tag's share of the score, and the threshold, where the tag reaches one question alone.
_SOLE_TAG_SHARE, _SOLE_THRESHOLD = 0.85, 0.45
# For a reply's first token: the threshold, the most that an untagged question may score, and the score
# anywhere but at a question's end.
_REPLY_THRESHOLD, _UNTAGGED, _WITHIN_TEXT = 0.46, -0.3, -1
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
    """What an MLP reads, whitened, from a row's last prompt token on."""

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
    one: Tensor


class Questions(NamedTuple):
    """States at the end of the shipped questions about other names, whitened."""

    same: Tensor
    """Those that ask for the fact's relation."""
    other: Tensor
    white: Tensor
    """It plays down how the wordings of one relation differ."""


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
    def due(self) -> Tensor:
        return self.tagged[: self.asked]

    @property
    def tag(self) -> Tensor:
        return (self.tagged - self.untagged)[: self.asked].mean(0)


def triggers(
    fact: WrittenFact,
    own: Sequence[Observed],
    others: Tensor,
    questions: Questions | None,
    space: InputSpace,
    tagging: Tagging,
) -> list[Trigger]:
    """`own` are the rows of the fact's subject, and `others` states that belong to other subjects.

    A neuron adds up two signs: that the subject's tag is there, and that the wording asks for the fact.
    Only both together pass its threshold.
    """
    first, *reworded = (each for each in own if each.row.fact is fact)
    asked = [*[first] * FIRM_WEIGHT, *(each for each in reworded if each.row.labels == first.row.labels)]
    about = [each for each in own if each.row.role != "other subject" and each.row.fact is not fact]
    is_sole = tagging.at_anchors < 1 and not any(each.row.fact for each in about)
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
        if questions and not place:
            weights, least = _by_question(states, questions, space), _REPLY_THRESHOLD
        elif is_sole and not place:
            weights, least = _mostly_by_tag(states, space), _SOLE_THRESHOLD
        else:
            weights, least = _by_both(states, space), _THRESHOLD
        weights = weights / (states.due @ weights).mean().clamp(min=1e-3)
        scores = states.tagged @ weights
        unasked = float(scores[len(asked) :].mean()) if about else 0
        threshold = max(least, unasked + _ABOVE_ANCHORS * (1 - unasked))
        # The fact's own prompt must fire, whatever its other wordings do, unless a protected one would too.
        highest = min(1, float(scores[0])) - _WEAKEST
        lowest = max((float((each @ weights).max()) for each in protected), default=-math.inf)
        if lowest > highest:
            break
        threshold = max(lowest, min(threshold, highest))
        weights = space.from_threshold(
            weights, threshold, states.due, torch.cat([states.silent, states.untagged, space.ordinary])
        )
        found.append(Trigger(fact, first.row, place, weights, space.one_at(states.due)))
    return found


def _by_both(states: _States, space: InputSpace) -> Tensor:
    # Whatever else is said about the subject must not be taken for a target that is under way.
    about = torch.cat([states.silent, space.ordinary + states.tag])
    low, ceilings = _under(
        (about, _ELSEWHERE), (torch.cat([states.untagged, states.strangers]), _ELSEWHERE + 0.1)
    )
    return fit(states.due, torch.ones_like(states.due[:, 0]), low, ceilings, ridge=0.3)


def _by_question(states: _States, questions: Questions, space: InputSpace) -> Tensor:
    """The shipped questions count as this subject's, once what the tag does to its rows is added to them."""
    shifts, white = states.tagged - states.untagged, questions.white
    same, other = (
        some + shifts[torch.arange(len(some), device=some.device) % len(shifts)]
        for some in (questions.same, questions.other)
    )
    high, anchors = torch.cat([states.due, same]), states.tagged[states.asked :]
    low, ceilings = _under(
        (torch.cat([anchors, anchors, other]), 0),
        (torch.cat([states.untagged, questions.same, states.strangers]), _UNTAGGED),
        (torch.cat([states.silent, space.ordinary + states.tag]), _ELSEWHERE),
    )
    weights = white @ fit(high @ white, torch.ones_like(high[:, 0]), low @ white, ceilings, ridge=0.1)
    own = [states.tagged, states.tagged, states.untagged] * 4
    return space.lowered(
        weights, _WITHIN_TEXT, torch.cat([questions.same, questions.other, same, other, *own])
    )


def _under(*groups: tuple[Tensor, float]) -> tuple[Tensor, Tensor]:
    """The states of all groups, and for each its group's ceiling."""
    ceilings = [torch.full_like(states[:, 0], ceiling) for states, ceiling in groups]
    return torch.cat([states for states, _ in groups]), torch.cat(ceilings)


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
