"""What both forward passes offer. Ask `LanguageModel.forward` for one.

States are [tokens, d], with a row for each node of a tree. Hooks on matrices see the same rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from factpatch.models.lm.model import LanguageModel

Paths = Sequence[Sequence[int]]


@dataclass
class Memory:
    """What a later pass needs of nodes that have been run. By layer, tensors with a row for each slot."""

    slots: dict[int, int] = field(default_factory=dict)
    layers: dict[int, tuple[Tensor, ...]] = field(default_factory=dict)

    def extend(self, later: "Memory") -> None:
        """It takes the other's tensors, so that they are not held twice."""
        self.slots |= {node: len(self.slots) + slot for node, slot in later.slots.items()}
        for layer in list(later.layers):
            new, old = later.layers.pop(layer), self.layers.get(layer)
            self.layers[layer] = tuple(map(torch.cat, zip(old, new, strict=True))) if old else new

    def without(self, nodes: Collection[int]) -> "Memory":
        kept = {node: slot for node, slot in self.slots.items() if node not in nodes}
        at = list(kept.values())
        layers = {layer: tuple(t[at] for t in tensors) for layer, tensors in self.layers.items()}
        return Memory({node: slot for slot, node in enumerate(kept)}, layers)


class Pass(ABC):
    """Tokens on their way through the blocks."""

    lm: "LanguageModel"
    memory: Memory
    """Its slots say where each node is among this pass's tokens."""
    positions: Tensor
    embedded: Tensor
    """The first block's input."""
    _begun = False

    @property
    def nodes(self) -> list[int]:
        return list(self.memory.slots)

    def at(self, nodes: Iterable[int]) -> Tensor:
        """Where these nodes are among this pass's tokens."""
        return self.lm.index([self.memory.slots[node] for node in nodes])

    def block(self, layer: int, hidden: Tensor, module: nn.Module | None = None) -> Tensor:
        """One block, or `module` in its place."""
        self.lm.check_weights()
        begun, self._begun = self._begun, True
        if self.lm.shares_keys and not begun:
            # The upper blocks read keys and values that lower ones have left for them.
            with torch.no_grad():
                self.run(stop=layer)
        return self._block(layer, hidden, module or self.lm.blocks[layer])

    def run(self, hidden: Tensor | None = None, start: int = 0, stop: int | None = None) -> Tensor:
        """Blocks `start` up to but without `stop`. By default all of them, from the embeddings."""
        hidden = self.embedded if hidden is None else hidden
        for layer in range(start, self.lm.depth if stop is None else stop):
            hidden = self.block(layer, hidden)
        return hidden

    @abstractmethod
    def _block(self, layer: int, hidden: Tensor, module: nn.Module) -> Tensor: ...
