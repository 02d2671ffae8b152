"""Rows of tokens packed into a tree: no padding, and a prefix that rows share is computed once."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.packed.attention import Layout


class Tree:
    """`paths[row][position]` is the node that holds that token."""

    def __init__(
        self, rows: Sequence[Sequence[int]], marks: Sequence[Mapping[int, Hashable]] | None = None
    ) -> None:
        """Rows share a node only while their marks, by position, agree too."""
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.paths: list[list[int]] = []
        children: dict[tuple[int, int, Hashable], int] = {}
        for index, row in enumerate(rows):
            marked = marks[index] if marks else {}
            node, path = -1, []
            for position, token in enumerate(row):
                node = children.setdefault((node, token, marked.get(position)), len(self.tokens))
                if node == len(self.tokens):
                    self.tokens.append(token)
                    self.positions.append(position)
                path.append(node)
            self.paths.append(path)


@dataclass
class KeyValueCache:
    """Attention's keys and values for nodes that have been run, by layer."""

    slots: dict[int, int] = field(default_factory=dict)
    layers: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)


class Pass:
    """Tokens on their way through the blocks."""

    def __init__(self, lm: LanguageModel, tokens: Tensor, positions: Tensor, layout: Layout) -> None:
        self.lm = lm
        self.positions = positions
        self.embedded, self._calls = lm.embed(tokens, positions)
        self._layout = layout

    def block(self, layer: int, hidden: Tensor, module: nn.Module | None = None) -> Tensor:
        """One block on [tokens, d], or `module` in its place."""
        self.lm.check_weights()
        args, kwargs = self._calls[layer]
        run = module or self.lm.blocks[layer]
        output: Tensor = run(hidden[None], *args, **kwargs, layout=self._layout, layer=layer)
        return output[0]

    def run(self, hidden: Tensor | None = None, start: int = 0, stop: int | None = None) -> Tensor:
        """Blocks `start` up to but without `stop`. By default all of them, from the embeddings."""
        hidden = self.embedded if hidden is None else hidden
        for layer in range(start, self.lm.depth if stop is None else stop):
            hidden = self.block(layer, hidden)
        return hidden


@dataclass
class _TreeLayout:
    queries: Tensor  # [rows, queries], into the pass's tokens
    keys: Tensor  # [rows, keys], into the past's tokens followed by the pass's
    query_positions: Tensor
    slots: Tensor
    past: KeyValueCache
    record: KeyValueCache | None

    def rows(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if self.record is not None:
            self.record.layers[layer] = k.detach(), v.detach()
        if self.past.slots:
            past_k, past_v = self.past.layers[layer]
            k, v = torch.cat([past_k, k]), torch.cat([past_v, v])
        return gather(q, self.queries), gather(k, self.keys), gather(v, self.keys)


class TreePass(Pass):
    """A pass of the nodes on `paths`, less those that `past` holds. With `remember` it fills `memory`."""

    def __init__(
        self,
        lm: LanguageModel,
        tree: Tree,
        paths: Sequence[Sequence[int]] | None = None,
        *,
        past: KeyValueCache | None = None,
        remember: bool = False,
    ) -> None:
        past = past or KeyValueCache()
        self.memory = KeyValueCache()
        known, own = past.slots, self.memory.slots
        queries: list[list[int]] = []
        keys: list[list[int]] = []
        for path in tree.paths if paths is None else paths:
            fresh = [own.setdefault(n, len(own)) for n in path if n not in known and n not in own]
            if fresh:
                queries.append(fresh)
                keys.append([known[n] if n in known else len(known) + own[n] for n in path])
        self.nodes = list(own)
        positions = lm.index([tree.positions[node] for node in own])
        grid = lm.index(padded(queries))
        width = grid.shape[1]
        slots = lm.index([row * width + i for row, fresh in enumerate(queries) for i in range(len(fresh))])
        record = self.memory if remember else None
        layout = _TreeLayout(grid, lm.index(padded(keys)), positions[grid], slots, past, record)
        super().__init__(lm, lm.index([tree.tokens[node] for node in own]), positions, layout)

    def at(self, nodes: Iterable[int]) -> Tensor:
        """Where these nodes are among this pass's tokens."""
        return self.lm.index([self.memory.slots[node] for node in nodes])


def padded(rows: Sequence[list[int]]) -> list[list[int]]:
    """Each row filled with its last item, which causal attention then never sees."""
    width = max(map(len, rows))
    return [row + row[-1:] * (width - len(row)) for row in rows]


def gather(packed: Tensor, index: Tensor) -> Tensor:
    """From [tokens, heads, size] to [rows, heads, length, size]."""
    return packed.index_select(0, index.flatten()).view(*index.shape, *packed.shape[1:]).transpose(1, 2)
