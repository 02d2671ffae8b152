"""A neuron's input weights: a linear function that is high on some states and low on all others."""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact

_ROUNDS = 14
_NEW_EACH_ROUND = 96
_SLACK = 0.03
_SILENT = -0.3
_KEPT_WEIGHT = 100
_WHITENING_RIDGE, _GROUP_RIDGE, _HINGE_RIDGE = 0.3, 0.5, 0.1
# What all groups share would otherwise be so long that nothing else counts.
_MEAN_SIZE = 10


@dataclass(frozen=True)
class InputSpace:
    """What one MLP reads on ordinary text."""

    white: Tensor
    """[d, d]. Ordinary states times it are uncorrelated, and of about unit size."""
    ordinary: Tensor
    """A sample of them, whitened."""
    one: Tensor
    """Whitened weights that give 1 on any state. They stand in for a bias, which many MLPs lack."""

    def one_at(self, states: Tensor) -> Tensor:
        """`one`, made all but exact at these states."""
        return self.one + fit(states, 1 - states @ self.one, states[:0], 0, ridge=_HINGE_RIDGE)

    def lowered(self, weights: Tensor, score: float, kept: Tensor) -> Tensor:
        """Weights that give about this score on ordinary text, and what these give on the `kept` states."""
        moment = _KEPT_WEIGHT * kept.T @ kept / len(kept)
        moment.diagonal().add_(1)
        change: Tensor = torch.linalg.solve(moment, score * self.one - weights)
        return weights + change

    def from_threshold(self, weights: Tensor, threshold: float, high: Tensor, low: Tensor) -> Tensor:
        """Weights that give 0 where these give the threshold, and still 1 where they give 1.

        `one` is not exact. What it gets wrong is mended at the states where the neuron should fire, and
        wherever it would make one of the `low` states fire.
        """
        rough = (weights - threshold * self.one) / (1 - threshold)
        above, below = ((states @ weights - threshold) / (1 - threshold) for states in (high, low))
        ceilings = below.clamp(min=_SILENT) - low @ rough
        return rough + fit(high, above - high @ rough, low, ceilings, ridge=_HINGE_RIDGE)


def input_space(statistics: Artifact, layer: int, device: torch.device) -> InputSpace:
    def whiten() -> InputSpace:
        states = statistics.tensors[f"inputs/{layer}"].to(device, torch.float32)
        moment = (states.T @ states / len(states)).double()
        moment.diagonal().add_(_WHITENING_RIDGE * states.var(0) + 1e-8)
        white = _whitener(moment)
        ordinary = states @ white
        return InputSpace(white, ordinary, ordinary.mean(0))

    return statistics.derive(("inputs", layer, device), whiten)


def within_groups(groups: Collection[Tensor]) -> Tensor:
    """[d, d]. States times it differ little in the ways in which those of one group differ (Fisher 1936)."""
    spread = torch.cat([group - group.mean(0) for group in groups]).double()
    moment, mean = spread.T @ spread / len(spread), torch.cat([*groups]).mean(0).double()
    moment.diagonal().add_(_GROUP_RIDGE * moment.diagonal().mean() + 1e-8)
    return _whitener(moment + mean.outer(mean) / _MEAN_SIZE**2)


def _whitener(moment: Tensor) -> Tensor:
    identity = torch.eye(len(moment), dtype=moment.dtype, device=moment.device)
    inverse: Tensor = torch.linalg.solve_triangular(torch.linalg.cholesky(moment), identity, upper=False)
    return inverse.T.float()


def fit(states: Tensor, wanted: Tensor, low: Tensor, ceiling: Tensor | float, *, ridge: float) -> Tensor:
    """Ridge regression from whitened `states` to `wanted`, which also keeps `low` ones under the ceiling.

    Those that it finds above the ceiling join the regression, which amounts to a squared hinge loss.
    """
    size = states.square().sum(1).mean()
    ceilings = low.new_zeros(len(low)) + ceiling
    joined = torch.zeros(len(low), dtype=torch.bool, device=low.device)
    for _ in range(_ROUNDS):
        x = torch.cat([states, low[joined]])
        gram = x @ x.T
        gram.diagonal()[: len(states)] += ridge * size
        gram.diagonal()[len(states) :] += _HINGE_RIDGE * size
        shares = torch.linalg.solve_ex(gram, torch.cat([wanted, ceilings[joined]])).result
        weights: Tensor = shares @ x
        scores = (
            (low @ weights - ceilings).masked_fill(joined, -torch.inf).topk(min(_NEW_EACH_ROUND, len(low)))
        )
        above = scores.indices[scores.values > _SLACK]
        if not len(above):
            break
        joined[joined.clone()] = shares[len(states) :] < 0
        joined[above] = True
    return weights
