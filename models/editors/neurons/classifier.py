"""A neuron's input weights: a linear function that is high on some states and low on all others."""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact
from factpatch.models.statistics.whitening import inverse_root, one_weights, whitener_of

_ROUNDS = 10
_NEW_EACH_ROUND = 96
_SLACK = 0.03
_EXACT_RIDGE = 0.01
_WHITENING_RIDGE, _GROUP_RIDGE, _HINGE_RIDGE = 0.3, 0.5, 0.1
# What all groups share would otherwise be so long that nothing else counts.
_MEAN_SIZE = 10
_ORDINARY_SHARE = 0.15


@dataclass(frozen=True)
class InputSpace:
    """What one MLP reads, in coordinates in which short weights are also the ones that err least."""

    white: Tensor
    """[d, d]. It takes states into these coordinates, and weights out of them."""
    ordinary: Tensor
    """A sample of the states in ordinary text."""
    mean: Tensor
    one: Tensor
    """Weights that give 1 on any state."""

    def one_at(self, states: Tensor) -> Tensor:
        """`one`, made all but exact at these states."""
        return self.one + fit(states, 1 - states @ self.one, states[:0], 0, ridge=_EXACT_RIDGE)

    def reader(self, shift: Tensor) -> Tensor:
        """Weights that give 0 on the usual state, and 1 more where this has been added to it."""
        across = shift - (shift @ self.mean) / self.mean.square().sum() * self.mean
        return across / across.square().sum().clamp(min=1)


def ordinary_inputs(statistics: Artifact, layer: int, device: torch.device) -> Tensor:
    return statistics.tensors[f"inputs/{layer}"].to(device, torch.float32)


def input_space(statistics: Artifact, layer: int, device: torch.device) -> InputSpace:
    def whiten() -> InputSpace:
        states = ordinary_inputs(statistics, layer, device)
        return _space(
            whitener_of(states, ridge=_WHITENING_RIDGE), states, states.mean(0), one_weights(states)
        )

    return statistics.derive(("inputs", layer, device), whiten)


def space_between(groups: Collection[Tensor], ordinary: Tensor, ignored: Tensor) -> InputSpace:
    """One in which the states of a group differ little, so that the groups stand apart (Fisher 1936).

    The `ignored` directions, [d, n], are all but taken out.
    """
    every, spread = torch.cat([*groups]), torch.cat([group - group.mean(0) for group in groups])
    mean = every.mean(0)
    moment = (spread.T @ spread / len(spread)).double()
    moment.diagonal().mul_(1 + _GROUP_RIDGE)
    moment += _ORDINARY_SHARE * (ordinary - mean).T @ (ordinary - mean) / len(ordinary)
    moment += ignored @ ignored.T
    one = one_weights(torch.cat([every, ordinary[: len(every) // 8]]), ignored)
    return _space(inverse_root(moment + mean.outer(mean) / _MEAN_SIZE**2), ordinary, mean, one)


def _space(white: Tensor, ordinary: Tensor, mean: Tensor, one: Tensor) -> InputSpace:
    one = torch.linalg.solve_triangular(white, one[:, None], upper=True)[:, 0]
    return InputSpace(white, ordinary @ white, mean @ white, one)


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
        gram.diagonal()[len(states) :] += min(ridge, _HINGE_RIDGE) * size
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
