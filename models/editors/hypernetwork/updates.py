"""From a hypernetwork's k̃ and g̃ to a low-rank update. With whitened keys, each is scaled by 1/kᵀk."""

from collections.abc import Sequence

import torch

from factpatch.models.editors.hypernetwork.changes import Change
from factpatch.models.editors.hypernetwork.network import Hypernetwork, Prediction
from factpatch.models.editors.hypernetwork.signals import read_signals
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.patch import LowRank
from factpatch.models.specs.facts import WrittenFact


def mend(p: Prediction) -> LowRank:
    """MEND (Mitchell et al. 2022): Δ = −α Σ g̃ k̃ᵀ."""
    b = -p.rate * p.new_gradients.T
    if p.plain is None:
        return LowRank(b, p.new_keys)
    return LowRank(b, p.plain(p.new_keys / (p.keys.square().sum(1, keepdim=True) + p.ridge)))


def malmen(p: Prediction) -> LowRank:
    """MALMEN (Tan et al. 2024): dᵢ = −η (kᵢᵀk̃ᵢ) g̃ᵢ and Δ = D (KᵀK + λI)⁻¹Kᵀ, which reconciles the facts."""
    gram = p.keys @ p.keys.T
    agreement = (p.keys * p.new_keys).sum(1)
    system = gram + p.ridge * torch.eye(len(gram), device=gram.device)
    a = torch.linalg.solve_ex(system, p.keys).result
    if p.plain is None:
        return LowRank(-p.rate * agreement * p.new_gradients.T, a)
    return LowRank(-p.rate * agreement / gram.diagonal() * p.new_gradients.T, p.plain(a))


def updates(
    lm: LanguageModel,
    network: Hypernetwork,
    facts: Sequence[WrittenFact],
    strength: float = 1,
    *,
    alone: bool = False,
    observing: bool = False,
) -> list[Change]:
    """Each round reads its gradients with the changes so far. A fact that is `alone` sees only its own."""
    design, changes = network.design, list[Change]()
    rule = malmen if design.variant.jointly else mend
    for indices in design.schedule:
        matrices = [design.matrices[index] for index in indices]
        signals = read_signals(lm, facts, matrices, network.bases, changes, alone=alone)
        for index, matrix, signal in zip(indices, matrices, signals, strict=True):
            if observing:
                network.observe(index, signal)
            b, a = rule(network.predict(index, signal))
            changes.append(Change(matrix.name, LowRank(strength * b, a), signal.owners))
    return changes
