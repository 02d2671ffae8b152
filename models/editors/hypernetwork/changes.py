"""Updates that stay factored, and reach the model through hooks."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple

from torch import Tensor

from factpatch.models.lm.forward import Pass
from factpatch.models.lm.linear import product
from factpatch.models.lm.model import hooked
from factpatch.models.lm.patch import LowRank
from factpatch.models.lm.tree import Tree


class Change(NamedTuple):
    name: str
    factors: LowRank
    owners: Tensor
    """For each rank, the index of the fact that it was predicted for."""

    def detached(self, *, learning: bool = False) -> "Change":
        return self._replace(factors=LowRank(*(f.detach().requires_grad_(learning) for f in self.factors)))


def applied(
    changes: Sequence[Change], forward: Pass, tree: Tree, owners: Sequence[int] | None
) -> AbstractContextManager[None]:
    """With `owners`, each of the tree's rows gets its own fact's part alone. It must share no node then."""
    lm, by_token = forward.lm, None
    if owners is not None:
        owner_of = {node: owner for owner, path in zip(owners, tree.paths, strict=True) for node in path}
        by_token = lm.index([owner_of[node] for node in forward.nodes])[:, None]

    def add(name: str, key: Tensor, output: Tensor) -> Tensor:
        for change in (change for change in changes if change.name == name):
            amounts = product(key.float(), change.factors.a)
            amounts = amounts if by_token is None else amounts * (by_token == change.owners)
            output = output + product(amounts, change.factors.b).to(output.dtype)
        return output

    return hooked({lm.projections[change.name]: partial(add, change.name) for change in changes})
