"""The least-squares update that ROME and MEMIT share, and the history of keys that it protects."""

from collections.abc import Collection
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact
from factpatch.models.lm.patch import Sites
from factpatch.models.revision import Revision
from factpatch.models.statistics.keys import whitener


def key_factor(white: Tensor, weight: float, history: Tensor, keys: Tensor, *, exact: bool) -> Tensor:
    """The factor A, [n, d_k], of the update Δ = R·A that adds R, [d, n], at the keys, [n, d_k].

    With C = LLᵀ, `white` = L⁻¹, H from the whitened rows of `history` and M = (λC + H)⁻¹,
    A = (I + KᵀMK)⁻¹KᵀM. `exact` drops the identity, so that the keys get all of R.
    """
    old, n = len(history), len(keys)
    both = torch.cat([history, keys @ white.T]) / weight**0.5
    if old + n <= len(white):
        # Woodbury: earlier facts are keys whose wanted change is zero, in a system of one row a key.
        system = (both @ both.T).double()
        system.diagonal()[: old if exact else None] += 1
        new = torch.eye(old + n, dtype=system.dtype, device=system.device)[:, old:]
        factor = _solve(system, new).T.float() @ both
    else:
        held, fresh = both[:old] if exact else both, both[old:].double()
        system = (held.T @ held).double()
        system.diagonal().add_(1)
        spread = _solve(system, fresh.T)
        factor = (_solve(fresh @ spread, spread.T) if exact else spread.T).float()
    return torch.div(factor @ white, weight**0.5)


def _solve(matrix: Tensor, right: Tensor) -> Tensor:
    """A singular system gives numbers that are not finite, which the gate on weights then reports."""
    solution: Tensor = torch.linalg.solve_ex(matrix, right).result
    return solution


def key_history(revision: Revision, statistics: Artifact, layer: int, rewritten: Collection[str]) -> Tensor:
    """The whitened keys, [m, d_k], at which the active facts were last written, but for the `rewritten`."""
    lm = revision.lm
    # Whitening costs more than solving, so each key's is kept for as long as its patch is in memory.
    # No running inverse is kept, since every rollback, overwrite and rejection would invalidate it.
    whitened = statistics.derive(("history", layer, lm.device), WeakKeyDictionary[Sites, Tensor])
    wanted = {fact.identity for fact in revision.facts}.difference(rewritten)
    found = [torch.empty(0, lm.key_width_at(layer), device=lm.device)]
    for patch in reversed([*revision.patches, revision.draft]):
        for sites in reversed(patch.sites):
            rows = [row for row, facts in enumerate(sites.facts) if not wanted.isdisjoint(facts)]
            if rows and layer in sites.keys:
                if sites not in whitened:
                    whitened[sites] = (
                        sites.keys[layer].to(lm.device) @ whitener(statistics, layer, lm.device).T
                    )
                found.append(whitened[sites][lm.index(rows)])
                wanted.difference_update(*sites.facts)
    return torch.cat(found)
