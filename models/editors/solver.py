"""The least-squares update that ROME and MEMIT share, and the history of keys that it protects."""

from collections.abc import Collection

import torch
from torch import Tensor

from factpatch.models.supplies import Revision


def key_factor(cholesky: Tensor, weight: float, history: Tensor, keys: Tensor, *, exact: bool) -> Tensor:
    """The factor A, [n, d_k], of the update Δ = R·A that adds R, [d, n], at the keys, [n, d_k].

    With C = LLᵀ, H from the rows of `history` and M = (λC + H)⁻¹, A = (I + KᵀMK)⁻¹KᵀM.
    `exact` drops the identity, so that the keys get all of R.
    """
    old, n = len(history), len(keys)
    both = torch.cat([history, keys]).to(cholesky).T
    if old + n <= len(cholesky):
        # Woodbury: earlier facts are keys whose wanted change is zero, in a system of one row a key.
        spread = torch.cholesky_solve(both, cholesky) / weight
        system = both.T @ spread
        system.diagonal()[: old if exact else None] += 1
        new = torch.eye(old + n, dtype=system.dtype, device=system.device)[:, old:]
        return (spread @ _solve(system, new)).T.float()
    held = both[:, :old] if exact else both
    spread = _solve(weight * cholesky @ cholesky.T + held @ held.T, both[:, old:])
    return (_solve(both[:, old:].T @ spread, spread.T) if exact else spread.T).float()


def _solve(matrix: Tensor, right: Tensor) -> Tensor:
    """A singular system gives numbers that are not finite, which the gate on weights then reports."""
    solution: Tensor = torch.linalg.solve_ex(matrix, right).result
    return solution


def key_history(revision: Revision, layer: int, rewritten: Collection[str]) -> Tensor:
    """The keys, [m, d_k], at which the active facts were last written, but for those about to be again."""
    wanted = {fact.identity for fact in revision.facts}.difference(rewritten)
    lm = revision.lm
    found = [torch.empty(0, lm.key_width, device=lm.device)]
    for patch in reversed([*revision.patches, revision.draft]):
        for sites in reversed(patch.sites):
            rows = [row for row, facts in enumerate(sites.facts) if not wanted.isdisjoint(facts)]
            if rows and layer in sites.keys:
                found.append(sites.keys[layer].to(lm.device)[lm.index(rows)])
                wanted.difference_update(*sites.facts)
    return torch.cat(found)
