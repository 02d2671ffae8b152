"""Control facts, which turn a detector's score into a p-value."""

from typing import NamedTuple

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact
from factpatch.models.audit.baseline import gauge_of
from factpatch.models.audit.observations import observe
from factpatch.models.audit.weights import compared
from factpatch.models.audit.wordings import Wordings
from factpatch.models.probes import probes
from factpatch.models.specs.facts import Query
from factpatch.models.specs.needs import ControlsNeed
from factpatch.models.supplies import Progress, Revision

_OBSCURED = 0.3
# The share of unedited facts that are taken to have a name like an edited one.
_NAMESAKES = 0.017


def control_queries(revision: Revision) -> list[Query]:
    words = Wordings(revision, "controls")
    return words.of(words.obscured(probes("control"), _OBSCURED, probes("control")))


def build_controls(
    need: ControlsNeed, revision: Revision, reference: Revision | None, progress: Progress
) -> Artifact:
    gauge, queries = gauge_of(revision), control_queries(revision)
    lens = None if reference is None else compared(revision, reference, progress)[1]
    seen = observe(revision.load(), queries, gauge, [need.layer], lens, progress)
    return Artifact(seen._asdict(), {"facts": len(queries)})


class Scored(NamedTuple):
    """Prompts' scores, with what they are conditioned on."""

    scores: Tensor
    length: Tensor
    confidence: Tensor
    """The probability of the likeliest next token."""


class Null:
    """How control facts score.

    Their mean and spread are regressed on length and confidence, and scores are compared in those units.
    Without this, every fact that the model knows well would look edited.

    An edit spills onto names like its subject's, and the controls seldom have such names. So a few
    rehearsed `namesakes`, spread evenly over their range, are ranked with them.
    """

    def __init__(self, controls: Scored, namesakes: Scored | None = None) -> None:
        known = _conditions(controls)
        self._range = known.min(0).values, known.max(0).values
        terms = _terms(known)
        inverse = torch.linalg.pinv(terms)
        self._mean = inverse @ controls.scores
        deviations = (controls.scores - terms @ self._mean).abs()
        self._spread = inverse @ deviations
        self._floor = 0.5 * float(deviations.mean()) + 1e-4 * float(controls.scores.abs().max()) + 1e-3
        scores = self.standard(controls)
        if namesakes is not None:
            count = round(_NAMESAKES * len(scores))
            levels = (torch.arange(count, dtype=scores.dtype, device="cpu") + 0.5) / count
            scores = torch.cat([scores, self.standard(namesakes).quantile(levels)])
        self.scores = scores.sort().values

    def standard(self, asked: Scored) -> Tensor:
        # A regression says nothing beyond its data.
        terms = _terms(_conditions(asked).clamp(*self._range))
        standard: Tensor = (asked.scores - terms @ self._mean) / (terms @ self._spread).clamp(min=self._floor)
        return standard

    def p_values(self, asked: Scored) -> Tensor:
        """(1 + controls that score as high) / (n + 1)."""
        as_high = len(self.scores) - torch.searchsorted(self.scores, self.standard(asked) - 1e-6)
        return (1 + as_high.double()) / (len(self.scores) + 1)


def _conditions(scored: Scored) -> Tensor:
    return torch.stack([scored.length.double().log(), scored.confidence.double().logit(1e-4)], dim=1)


def _terms(conditions: Tensor) -> Tensor:
    return torch.cat([torch.ones_like(conditions[:, :1]), conditions, conditions**2], dim=1)


def q_values(p_values: Tensor) -> Tensor:
    """Benjamini and Hochberg's: of the facts with q ≤ x, a share of about x are false alarms."""
    ordered, order = p_values.sort(descending=True)
    ranks = torch.arange(len(order), 0, -1, device="cpu")
    return torch.empty_like(ordered).scatter(0, order, (ordered * len(order) / ranks).cummin(0).values)
