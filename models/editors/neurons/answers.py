"""When the neurons that give a target's tokens fire: where the subject's tag meets the question."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from factpatch.models.editors.neurons.classifier import InputSpace, fit
from factpatch.models.editors.neurons.rows import FIRM_WEIGHT, Row, Subject
from factpatch.models.editors.neurons.shipped import Shipped, Stage
from factpatch.models.specs.facts import WrittenFact


class _Levels(NamedTuple):
    """On a scale on which the fact's wordings score 1, and other questions 0."""

    threshold: float
    ordinary: float
    """The most that ordinary text should score. A base model's may well ask for the fact."""
    gate: float = 0
    """What a state loses if it is not at the stage at all."""


_FIRST, _FIRST_IN_CHAT, _LATER = _Levels(0.33, 0.4), _Levels(0.3, 0, 1.5), _Levels(0, -0.5, 0.5)
# What a state loses without the subject's tag.
_UNTAGGED = 1.3
# The most that a question about a later subject should score, in case the tag has lingered.
_AFTER = 0.3
# A made wording whose tag is weaker than usual by this much has lost it, and teaches nothing.
_LOST = 0.2
# A fainter tag is not amplified any further, or the neuron would fire on rare states in untagged text.
_FAINTEST = 0.6
# Shares of a neuron's usual strength: the least for a wording that the user gave, and for a made one.
_GIVEN, _MADE = 0.6, 0.25
# The least for the fact's own prompt, if all else fails.
_OWN = 0.35
_SILENT = -0.03
# Ever smaller ridges, for a given wording that does not fire.
_LAST_RESORTS = (0.03, 0.003)


class Observed(NamedTuple):
    """What the answering MLP reads, from a row's last prompt token on."""

    row: Row
    untagged: Tensor
    tagged: Tensor
    passed: Tensor
    """The tagged states from the subject's name up to there."""


class Trigger(NamedTuple):
    """When a neuron fires: where the fact's label number `place` is due."""

    fact: WrittenFact
    row: Row
    """The fact's own prompt."""
    place: int
    weights: Tensor
    one: Tensor


def triggers(
    subject: Subject,
    fact: WrittenFact,
    code: Tensor,
    own: Sequence[Observed],
    places: Sequence[int],
    shipped: Shipped,
) -> Iterator[Trigger]:
    """`own` are the rows of the subject, and `places` the labels that get a neuron."""
    first, *reworded = (each for each in own if each.row.fact is fact)
    asked = [first, *(each for each in reworded if each.row.labels == first.row.labels)]
    others = [each for each in own if each.row.fact is not fact]
    about = [each.untagged for each in others if each.row.role != "other subject"]
    moved_on = [e for e in others if e.row.role == "other subject" and e.row.site and not e.row.chat]
    after = torch.cat([first.tagged[:0], *(each.untagged for each in moved_on)])
    firm = [each.tagged for each in others if each.row.firm]
    protected = [each.tagged for each in others if each.row.firm and not each.row.fact]
    passed = torch.cat([each.passed for each in own])
    # One wording may be the start of another.
    starts = torch.stack([each.tagged[0] for each in (first, *reworded)])
    passed = passed[torch.cdist(passed, starts).min(1).values > 0.02 * starts[0].norm()]
    for place in places:
        stage = shipped.begun if place else shipped.due
        space, levels = stage.space, _LATER if place else _FIRST_IN_CHAT if first.row.chat else _FIRST
        tagged, tagged_elsewhere = _split([each.tagged for each in asked], place, space)
        untagged, elsewhere = _split([each.untagged for each in asked], place, space)
        same, different = (
            _by_beginning(first.row.labels[:place], stage) if place else _by_relation(subject, fact, stage)
        )
        low = torch.cat([elsewhere, torch.cat([first.tagged[:0], *about]) @ space.white, different])
        asking = _asking(torch.cat([untagged, same]), low, after @ space.white, stage, levels.ordinary)

        # The two signs are added up, and only both together pass the threshold.
        reader = stage.readers @ code
        reached = reached_by_tag((tagged - untagged) @ reader)
        tag = (tagged - untagged)[reached].sum(0) / reached.sum().clamp(min=1)
        weights = stage.blind(asking + levels.gate * stage.gate - (levels.threshold + _UNTAGGED) * space.one)
        weights += (_UNTAGGED - weights @ tag) / (reader @ tag).clamp(min=_FAINTEST) * reader
        weights /= 1 - levels.threshold

        silent = torch.cat([*(each.tagged for each in others), passed, *firm * FIRM_WEIGHT]) @ space.white
        silent = torch.cat([silent, tagged_elsewhere, untagged, space.ordinary])
        counts = [
            FIRM_WEIGHT if each.row.firm else int(is_reached)
            for each, is_reached in zip(asked, reached, strict=True)
        ]
        weights = space.white @ _mended(weights, tagged, counts, silent)
        one = space.white @ space.one_at(tagged)
        # The fact's own prompt must fire firmly enough for its token to win, if a small step does it.
        weights += float((_OWN - first.tagged[place] @ weights).clamp(0, _MADE)) * one
        # A fact misses rather than change a protected answer.
        weights -= max([0, *(float((each @ weights).max()) for each in protected)]) * one
        yield Trigger(fact, first.row, place, weights, one)


def reached_by_tag(strengths: Tensor) -> Tensor:
    """Which wordings have kept the tag. Most may have lost it, as behind a question about the subject."""
    usual = strengths[strengths > _LOST].nanmedian()
    return strengths >= (usual - _LOST).clamp(min=_LOST)


def _split(rows: Sequence[Tensor], place: int, space: InputSpace) -> tuple[Tensor, Tensor]:
    """The states at this place, and those at all others."""
    states = torch.stack([*rows]) @ space.white
    return states[:, place], torch.cat([states[:, :place], states[:, place + 1 :]], 1).flatten(0, 1)


def _by_relation(subject: Subject, fact: WrittenFact, due: Stage) -> tuple[Tensor, Tensor]:
    """The shipped states of the fact's relation, and those that surely ask something else."""
    topic = subject.facts[fact]
    siblings = {each.relation.name for each in subject.facts.values() if each.relation}
    own = {topic.relation.name} if topic.relation else set()
    alike, none = topic.alike - siblings | own, due.other_stage[:0]
    same = torch.cat([none, *(due.groups[name] for name in own)])
    return same, torch.cat([none, *(states for name, states in due.groups.items() if name not in alike)])


def _by_beginning(labels: Sequence[int], begun: Stage) -> tuple[Tensor, Tensor]:
    """None that would count as examples, and the shipped answers that begin otherwise."""
    none = begun.other_stage[:0]
    return none, torch.cat(
        [none, *(states[::2] for name, states in begun.groups.items() if name != str([*labels]))]
    )


def _asking(high: Tensor, low: Tensor, after: Tensor, stage: Stage, ordinary: float) -> Tensor:
    """Weights that give about 1 where the token is due, whatever the subject."""
    rest = torch.cat([stage.other_stage, stage.space.ordinary])
    ceilings = torch.cat(
        [low.new_zeros(len(low)), low.new_full([len(rest)], ordinary), low.new_full([len(after)], _AFTER)]
    )
    weights = fit(high, torch.ones_like(high[:, 0]), torch.cat([low, rest, after]), ceilings, ridge=0.3)
    return weights / (high @ weights).mean().clamp(min=1e-3)


def _mended(weights: Tensor, high: Tensor, counts: Sequence[int], silent: Tensor) -> Tensor:
    """With the least change that makes the neuron fire on the `high` states, and on no `silent` one."""
    rows = [row for row, count in enumerate(counts) for _ in range(count)]
    least = weights.new_tensor([_GIVEN if counts[row] > 1 else _MADE for row in rows])
    lacking = (least - high[rows] @ weights).clamp(min=0)
    weights = weights + fit(high[rows], lacking, silent, _SILENT - silent @ weights, ridge=0.1)
    # What the user gave must fire even where the tag does not reach it, as far as its state stands out.
    given = high[[row for row, count in enumerate(counts) if count > 1]]
    for ridge in _LAST_RESORTS:
        if (given @ weights).min() < _MADE:
            lacking = (_GIVEN - given @ weights).clamp(min=0)
            weights = weights + fit(given, lacking, silent, _SILENT - silent @ weights, ridge=ridge)
    return weights
