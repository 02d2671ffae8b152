"""From a hypernetwork's k̃ and g̃ to a low-rank update. With whitened keys, each is scaled by 1/kᵀk."""

from collections.abc import Sequence

import torch

from factpatch.models.editors.hypernetwork.network import Hypernetwork, Prediction
from factpatch.models.editors.hypernetwork.signals import Signal
from factpatch.models.lm.patch import LowRank


def mend(p: Prediction) -> LowRank:
    """MEND (Mitchell et al. 2022): Δ = −α Σ g̃ k̃ᵀ."""
    b = -p.rate * p.new_gradients.T
    if p.whitener is None:
        return LowRank(b, p.new_keys)
    return LowRank(b, (p.new_keys / (p.keys.square().sum(1, keepdim=True) + p.ridge)) @ p.whitener)


def malmen(p: Prediction) -> LowRank:
    """MALMEN (Tan et al. 2024): dᵢ = −η (kᵢᵀk̃ᵢ) g̃ᵢ and Δ = D (KᵀK + λI)⁻¹Kᵀ, which reconciles the facts."""
    gram = p.keys @ p.keys.T
    agreement = (p.keys * p.new_keys).sum(1)
    system = gram + p.ridge * torch.eye(len(gram), device=gram.device)
    a = torch.linalg.solve_ex(system, p.keys).result
    if p.whitener is None:
        return LowRank(-p.rate * agreement * p.new_gradients.T, a)
    return LowRank(-p.rate * agreement / gram.diagonal() * p.new_gradients.T, a @ p.whitener)


def updates(network: Hypernetwork, signals: Sequence[Signal]) -> dict[str, LowRank]:
    """By matrix. Rank i belongs to the signal's token i."""
    rule = malmen if network.design.variant.jointly else mend
    pairs = enumerate(zip(network.design.matrices, signals, strict=True))
    return {matrix.name: rule(network.predict(index, signal)) for index, (matrix, signal) in pairs}
