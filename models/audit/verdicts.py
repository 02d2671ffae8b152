"""From scores to verdicts that say how far they can be trusted."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from factpatch.models.audit.controls import Null
from factpatch.models.audit.detector import Detector
from factpatch.models.audit.observations import Observations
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


def judge(
    detector: Detector,
    kinds: Sequence[DetectorKind],
    seen: Observations,
    controls: Observations,
    false_alarm_rate: float,
) -> tuple[list[Judgement], Tensor]:
    """Each fact's judgement by these detectors together, and the scores of the controls of the first.

    A fact without a subject is searched at every token, so it is held against controls that are too.
    """
    found: dict[int, Judgement] = {}
    nulls: dict[bool, Null] = {}
    for named in set((seen.site >= 0).tolist()):
        rows = ((seen.site >= 0) == named).nonzero()[:, 0]
        others = controls, detector.rehearsed("namesakes"), detector.rehearsed("held_out")
        *usual, rehearsed = (
            detector.scored(kinds, o if named else o.without_subjects()) for o in others if len(o.length)
        )
        null = nulls[named] = Null(*usual)
        caught = null.p_values(rehearsed) <= false_alarm_rate
        recall, asked = float(caught.double().mean()), detector.scored(kinds, seen.take(rows))
        for row, score, p in zip(
            rows.tolist(), null.standard(asked).tolist(), null.p_values(asked).tolist(), strict=True
        ):
            found[row] = Judgement(verdict(p, recall, false_alarm_rate), score, p, recall)
    return [found[row] for row in range(len(found))], nulls[bool(seen.site[0] >= 0)].scores


def histogram(scores: Tensor) -> Histogram:
    counts, edges = torch.histogram(scores, 40)
    return Histogram(edges=edges.tolist(), counts=counts.long().tolist())
