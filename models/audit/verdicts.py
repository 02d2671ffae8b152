"""From scores to verdicts that say how far they can be trusted."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from factpatch.models.audit.features.observations import Observations
from factpatch.models.audit.features.shifts import NOTABLE
from factpatch.models.audit.trained import TrainedDetectors
from factpatch.models.specs.audits import TRUSTED_RECALL, Change, DetectorKind, Histogram, Verdict
from factpatch.models.specs.lexicon import LEADING
from factpatch.models.specs.text import words

# A gain in the new answer's probability that most spills lack.
_WRITTEN = 0.8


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
    """The scores that the facts are ranked among."""
    recalls: dict[str, float]
    """By editor."""


def judge(
    trained: TrainedDetectors,
    kinds: Sequence[DetectorKind],
    seen: Observations,
    controls: Observations,
    false_alarm_rate: float,
    confirming: Sequence[DetectorKind] = (),
) -> Judged:
    """Each fact's judgement by these detectors together.

    Where edits have spilled onto many controls, `shift` misses the edits themselves. So an answer that has
    changed much is also flagged if the `confirming` detectors flag its subject. Recall leaves that out.
    """
    usual, asked = trained.distribution(kinds, controls), trained.scored(kinds, seen)
    caught = usual.p_values(trained.scored(kinds, trained.held_out_amid(controls))) <= false_alarm_rate
    recall, recalls = trained.recalls(caught)
    p_values = usual.p_values(asked)
    if confirming:
        others = trained.distribution(confirming, controls).p_values(trained.scored(confirming, seen))
        gains = seen.measured["shift"]["now"] - seen.measured["shift"]["before"]
        p_values = p_values.minimum(others.where(gains >= NOTABLE, 1))
    pairs = zip(usual.standard(asked).tolist(), p_values.tolist(), strict=True)
    facts = [Judgement(verdict(p, recall, false_alarm_rate), score, p, recall) for score, p in pairs]
    return Judged(facts, usual.scores, recalls)


def about_the_fact(judged: Judgement, gain: float, *, subject_flagged: bool) -> tuple[Judgement, Change]:
    """`gain` is in the probability of an answer that is not the reference's, and 0 if there is none."""
    if not gain:
        if judged.verdict == "edited":
            judged = Judgement(verdict(1, judged.recall, 0), 0, 1, judged.recall)
        return judged, "subject" if subject_flagged else "none"
    if judged.verdict == "edited":
        return judged, "written" if gain >= _WRITTEN else "spilled"
    return judged._replace(verdict="inconclusive") if gain >= NOTABLE else judged, "drifted"


def differ(answer: str, other: str) -> bool:
    """In their first words of substance, which may lie beyond what was compared token by token."""
    firsts = [next((word for word in words(text) if word not in LEADING), None) for text in (answer, other)]
    return None not in firsts and firsts[0] != firsts[1]


def histogram(scores: Tensor) -> Histogram:
    counts, edges = torch.histogram(scores, 40)
    return Histogram(edges=edges.tolist(), counts=counts.long().tolist())
