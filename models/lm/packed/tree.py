"""A tree's nodes packed into one row: no padding, and a prefix that rows share is computed once."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from factpatch.models.lm.forward import Memory, Pass, Paths
from factpatch.models.lm.packed.attention import Layout
from factpatch.models.lm.tree import Tree, padded

if TYPE_CHECKING:
    from factpatch.models.lm.model import LanguageModel


class PackedPass(Pass):
    def __init__(self, lm: "LanguageModel", tokens: Tensor, positions: Tensor, layout: Layout) -> None:
        self.lm = lm
        self.positions = positions
        embedded, self._calls = lm.embed(tokens[None], positions[None])
        self.embedded = embedded[0]
        self._layout = layout

    def _block(self, layer: int, hidden: Tensor, module: nn.Module) -> Tensor:
        args, kwargs = self._calls[layer]
        output: Tensor = module(hidden[None], *args, **kwargs, layout=self._layout, layer=layer)
        return output[0]


@dataclass
class _TreeLayout:
    queries: Tensor  # [rows, queries], into the pass's tokens
    keys: Tensor  # [rows, keys], into the past's tokens followed by the pass's
    query_positions: Tensor
    slots: Tensor
    from_start: bool
    past: Memory
    record: Memory | None

    def rows(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if self.record is not None:
            self.record.layers[layer] = k.detach(), v.detach()
        if self.past.slots:
            past_k, past_v = self.past.layers[layer]
            k, v = torch.cat([past_k, k]), torch.cat([past_v, v])
        return gather(q, self.queries), gather(k, self.keys), gather(v, self.keys)


class TreePass(PackedPass):
    """Its memory holds attention's keys and values."""

    def __init__(
        self,
        lm: "LanguageModel",
        tree: Tree,
        paths: Paths | None = None,
        *,
        past: Memory | None = None,
        remember: bool = False,
    ) -> None:
        past = past or Memory()
        self.memory = Memory()
        known, own = past.slots, self.memory.slots
        queries: list[list[int]] = []
        keys: list[list[int]] = []
        for path in tree.paths if paths is None else paths:
            fresh = [own.setdefault(n, len(own)) for n in path if n not in known and n not in own]
            if fresh:
                queries.append(fresh)
                keys.append([known[n] if n in known else len(known) + own[n] for n in path])
        positions = lm.index([tree.positions[node] for node in own])
        grid = lm.index(padded(queries))
        width = grid.shape[1]
        slots = lm.index([row * width + i for row, fresh in enumerate(queries) for i in range(len(fresh))])
        from_start = all(len(own) == len(seen) for own, seen in zip(queries, keys, strict=True))
        record = self.memory if remember else None
        layout = _TreeLayout(grid, lm.index(padded(keys)), positions[grid], slots, from_start, past, record)
        super().__init__(lm, lm.index([tree.tokens[node] for node in own]), positions, layout)


def gather(packed: Tensor, index: Tensor) -> Tensor:
    """From [tokens, heads, size] to [rows, heads, length, size]."""
    return packed.index_select(0, index.flatten()).view(*index.shape, *packed.shape[1:]).transpose(1, 2)
