"""The pass that leaves attention to transformers: each path is a row of its own, padded at its end.

It is right wherever a token reads only those before it in its row, as in linear attention and convolutions.
"""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from factpatch.models.lm.architectures import ROUTED
from factpatch.models.lm.forward import Memory, Pass, Paths
from factpatch.models.lm.linear import Projection
from factpatch.models.lm.tree import Tree, padded

if TYPE_CHECKING:
    from factpatch.models.lm.model import LanguageModel


class PlainPass(Pass):
    """Its memory holds what enters each block. Matrices read each node once, however many rows share it."""

    def __init__(
        self,
        lm: "LanguageModel",
        tree: Tree,
        paths: Paths | None = None,
        *,
        past: Memory | None = None,
        remember: bool = False,
    ) -> None:
        self.lm, self.memory = lm, Memory()
        self._past, self._remember = past or Memory(), remember
        known, own = self._past.slots, self.memory.slots
        rows = []
        for path in tree.paths if paths is None else paths:
            if [own.setdefault(node, len(own)) for node in path if node not in known and node not in own]:
                rows.append(list(path))
        rows = padded(rows)
        cells: dict[int, int] = {}
        for cell, node in enumerate(node for row in rows for node in row):
            cells.setdefault(node, cell)
        earlier = [node for node in cells if node in known]
        places = {node: place for place, node in enumerate([*own, *earlier])}
        self._grid = lm.index([[places[node] for node in row] for row in rows])
        self._own, self._earlier = (lm.index([cells[node] for node in nodes]) for nodes in (own, earlier))
        self._slots = lm.index([known[node] for node in earlier])
        self.positions = lm.index([tree.positions[node] for node in own])
        embedded, self._calls = lm.embed(lm.index([[tree.tokens[node] for node in row] for row in rows]))
        self.embedded = _rows(embedded, self._own)

    def _block(self, layer: int, hidden: Tensor, module: nn.Module) -> Tensor:
        if self._remember:
            self.memory.layers[layer] = (hidden.detach(),)
        if len(self._slots):
            hidden = torch.cat([hidden, self._past.layers[layer][0][self._slots].to(hidden)])
        args, kwargs = self._calls[layer]
        with ExitStack() as stack:
            for name, part in module.named_modules():
                if isinstance(part, Projection) and not ROUTED.search(f"{name}."):
                    self._by_node(part, stack)
            output = module(self._spread(hidden), *args, **kwargs)
        return _rows(output if isinstance(output, Tensor) else output[0], self._own)

    def _by_node(self, projection: Projection, stack: ExitStack) -> None:
        """These hooks go around all others, which therefore see a row for each of this pass's tokens."""
        whole: list[Tensor] = []

        def before(_: object, inputs: tuple[Tensor]) -> Any:
            if inputs[0].shape[:-1].numel() != self._grid.numel():
                return None
            whole.append(inputs[0])
            return _rows(inputs[0], self._own)

        def after(_: object, __: object, output: Tensor) -> Tensor | None:
            if not whole:
                return None
            read = whole.pop()
            if len(self._earlier):
                output = torch.cat([output, projection.forward(_rows(read, self._earlier).detach())])
            return self._spread(output).view(*read.shape[:-1], -1)

        stack.enter_context(projection.register_forward_pre_hook(before, prepend=True))
        stack.enter_context(projection.register_forward_hook(after))

    def _spread(self, states: Tensor) -> Tensor:
        return states.index_select(0, self._grid.flatten()).view(*self._grid.shape, -1)


def _rows(states: Tensor, cells: Tensor) -> Tensor:
    return states.flatten(0, -2).index_select(0, cells)
