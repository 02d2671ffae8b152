"""From a score to a p-value, by its rank among control facts."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from scipy.stats import false_discovery_control
from torch import Tensor

# The controls above the first quantile may have been reached by edits. The margin is whole at the second.
_BULK, _TAIL = 0.9, 0.99
_ROUNDS = 8


class Scored(NamedTuple):
    """Prompts' scores, with what they are conditioned on."""

    scores: Tensor
    length: Tensor


class ControlDistribution:
    """How control facts score, given their length.

    An edit spills onto facts like its own, and real facts are more alike than the controls are. So the
    highest controls are raised by a `margin`, in the scores' own unit. Those that edits did reach would rule
    a regression, and are capped in it.

    Without a margin, up to 10% of related facts are flagged. With it, a model with few edits has fewer false
    alarms than stated.
    """

    def __init__(self, controls: Scored, margin: float = 0) -> None:
        known = _conditions(controls)
        self._range = known.min(0).values, known.max(0).values
        terms = _terms(known)
        inverse = torch.linalg.pinv(terms)
        bulk = controls.scores
        for _ in range(_ROUNDS):
            rough = terms @ (inverse @ bulk)
            bulk = controls.scores.minimum(rough + (controls.scores - rough).quantile(_BULK))
        self._mean: Tensor = inverse @ bulk
        deviation = float((bulk - terms @ self._mean).abs().mean())
        self._spread = deviation + 1e-4 * float(bulk.abs().max()) + 1e-3
        ranks = torch.linspace(0, 1, len(bulk), dtype=bulk.dtype, device="cpu")
        raised = ((ranks - _BULK) / (_TAIL - _BULK)).clamp(0, 1) * margin / self._spread
        self.scores = self.standard(controls).sort().values + raised

    def standard(self, asked: Scored) -> Tensor:
        # A regression says nothing beyond its data.
        terms = _terms(_conditions(asked).clamp(*self._range))
        return (asked.scores - terms @ self._mean) / self._spread

    def p_values(self, asked: Scored) -> Tensor:
        """(1 + controls that score as high) / (n + 1)."""
        as_high = len(self.scores) - torch.searchsorted(self.scores, self.standard(asked) - 1e-6)
        return (1 + as_high.double()) / (len(self.scores) + 1)


def _conditions(scored: Scored) -> Tensor:
    return scored.length.double().log()[:, None]


def _terms(conditions: Tensor) -> Tensor:
    return torch.cat([torch.ones_like(conditions[:, :1]), conditions, conditions**2], dim=1)


def q_values(p_values: Sequence[float]) -> list[float]:
    """Benjamini and Hochberg's: of the facts with q ≤ x, a share of about x are false alarms."""
    return [float(q) for q in false_discovery_control(p_values)]
