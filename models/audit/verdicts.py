"""From scores to verdicts that say how far they can be trusted."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from factpatch.models.audit.features.observations import Observations
from factpatch.models.audit.trained import TrainedDetectors
from factpatch.models.specs.audits import DetectorKind, Histogram, Verdict

TRUSTED_RECALL = 0.5


class Judgement(NamedTuple):
    verdict: Verdict
    score: float
    p_value: float
    recall: float


def verdict(p_value: float, recall: float, false_alarm_rate: float) -> Verdict:
    """A detector that misses most edits cannot clear a fact."""
    if p_value <= false_alarm_rate:
        return "edited"
    return "unedited" if recall >= TRUSTED_RECALL else "inconclusive"


class Judged(NamedTuple):
    facts: list[Judgement]
    controls: Tensor
    """The scores that the first fact is ranked among."""
    recalls: dict[str, float]
    """By editor, for facts like the first."""


def judge(
    trained: TrainedDetectors,
    kinds: Sequence[DetectorKind],
    seen: Observations,
    controls: Observations,
    false_alarm_rate: float,
    *,
    worst_recall: bool = False,
) -> Judged:
    """Each fact's judgement by these detectors together. `worst_recall` takes the hardest editor's.

    A fact without a subject is searched at every token, so it is held against controls that are too.
    """
    found: dict[int, Judgement] = {}
    by_naming: dict[bool, tuple[Tensor, dict[str, float]]] = {}
    for named in set((seen.site >= 0).tolist()):
        rows = ((seen.site >= 0) == named).nonzero()[:, 0]
        matched, rehearsed = (o if named else o.without_subjects() for o in (controls, trained.held_out))
        usual, asked = trained.distribution(kinds, matched), trained.scored(kinds, seen.take(rows))
        caught = usual.p_values(trained.scored(kinds, rehearsed)) <= false_alarm_rate
        recalls = trained.by_editor(caught)
        recall = min(recalls.values()) if worst_recall and recalls else float(caught.double().mean())
        by_naming[named] = usual.scores, recalls
        for row, score, p in zip(
            rows.tolist(), usual.standard(asked).tolist(), usual.p_values(asked).tolist(), strict=True
        ):
            found[row] = Judgement(verdict(p, recall, false_alarm_rate), score, p, recall)
    return Judged([found[row] for row in range(len(found))], *by_naming[bool(seen.site[0] >= 0)])


def histogram(scores: Tensor) -> Histogram:
    counts, edges = torch.histogram(scores, 40)
    return Histogram(edges=edges.tolist(), counts=counts.long().tolist())
