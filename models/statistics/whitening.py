"""Linear maps of a sample of states, [n, d]."""

import torch
from torch import Tensor

_ONE_RIDGE = 0.1


def whitener_of(states: Tensor, *, ridge: float, ignored: Tensor | None = None) -> Tensor:
    """[d, d]. The states times it are uncorrelated, and of about unit size. `ignored` directions shrink."""
    moment = (states.T @ states / len(states)).double()
    moment.diagonal().add_(ridge * states.var(0))
    return inverse_root(moment if ignored is None else moment + ignored @ ignored.T)


def inverse_root(moment: Tensor) -> Tensor:
    identity = torch.eye(len(moment), dtype=moment.dtype, device=moment.device)
    lower = torch.linalg.cholesky(moment + 1e-6 * moment.diagonal().mean() * identity + 1e-12 * identity)
    inverse: Tensor = torch.linalg.solve_triangular(lower, identity, upper=False)
    return inverse.T.float()


def one_weights(states: Tensor, ignored: Tensor | None = None) -> Tensor:
    """Weights that give about 1 on any such state. They stand in for a bias, which many matrices lack."""
    white = whitener_of(states, ridge=_ONE_RIDGE, ignored=ignored)
    mean = states.mean(0) @ white
    return white @ mean / mean.square().sum().clamp(min=1e-6)
