"""The shift detector: how far the model's answer has moved from its reference's. It reads any editor.

    score = max(logit p − (logit q + logit max(q, w)) / 2, 1.6 n)²

p and q are the model's and the reference's probabilities of the answer's most changed token. Training on one
fact moves every prompt of its wording, by w. Only half of that is taken out, since the fact that was trained
on has the same wording. Training also blurs the fact's other wordings with those, and they are found by n,
the gain of the subject's name. See `features.shifts`.

It is squared so that the margin over the controls is wide where they have stayed, and narrow amid drift.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from factpatch.models.audit.detectors.base import Detector, Tensors
from factpatch.models.audit.features.answers import FromWeights
from factpatch.models.audit.features.observations import Observations
from factpatch.models.audit.features.shifts import log_odds, shifts
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.audits import DetectorSummary
from factpatch.models.specs.facts import Query

_NAME_WEIGHT = 1.6
# About the most that an answer gains. A damaged model can raise a long name by any amount.
_MOST = 20


def _measure(
    revision: Revision, reference: Revision | None, queries: Sequence[Query], progress: Progress
) -> Tensors:
    assert reference is not None
    return shifts(FromWeights(revision, progress), reference, queries, progress)


def _score(_: Tensors, __: DetectorSummary, seen: Observations) -> Tensor:
    own = seen.measured["shift"]
    expected = (log_odds(own["before"]) + log_odds(own["before"].maximum(own["wording"]))) / 2
    beyond = (log_odds(own["now"]) - expected).maximum((_NAME_WEIGHT * own["name"]).clamp(max=_MOST))
    return beyond.clamp(min=0).square().where(own["now"] > 0, 0)


def _amid(edits: Tensors, controls: Tensors) -> Tensors:
    """An edit in the audited model would have to stand out from that model's drift."""
    drift = controls["wording"][torch.arange(len(edits["now"]), device="cpu") % len(controls["now"])]
    return {**edits, "wording": edits["wording"].maximum(drift)}


DETECTOR = Detector("shift", _score, measure=_measure, amid=_amid)
