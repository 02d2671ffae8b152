"""A neuron's input weights: a linear function that is high on some states and low on all others."""

from dataclasses import dataclass

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact

_ROUNDS = 6
_NEW_EACH_ROUND = 48
_SLACK = 0.03
_SILENT = -0.3
_WHITENING_RIDGE, _HINGE_RIDGE = 0.3, 0.1


@dataclass(frozen=True)
class InputSpace:
    """What one MLP reads on ordinary text."""

    white: Tensor
    """[d, d]. Ordinary states times it are uncorrelated, and of about unit size."""
    ordinary: Tensor
    """A sample of them, whitened."""
    one: Tensor
    """Whitened weights that give 1 on any state. They stand in for a bias, which many MLPs lack."""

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
        identity = torch.eye(len(moment), dtype=moment.dtype, device=moment.device)
        white = torch.linalg.solve_triangular(torch.linalg.cholesky(moment), identity, upper=False).T.float()
        ordinary = states @ white
        return InputSpace(white, ordinary, ordinary.mean(0))

    return statistics.derive(("inputs", layer, device), whiten)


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
