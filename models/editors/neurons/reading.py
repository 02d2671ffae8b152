"""Rows run through the model once, so that a few of their tokens can be run again cheaply."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from factpatch.models.lm.linear import Projection
from factpatch.models.lm.model import Hook, LanguageModel, hooked
from factpatch.models.lm.packed.tree import KeyValueCache, Tree, TreePass


class Reading:
    """What enters the blocks of `layers`, what their MLPs read, and what leaves the last block."""

    @torch.no_grad()
    def __init__(self, lm: LanguageModel, rows: Sequence[Sequence[int]], layers: Collection[int]) -> None:
        self.lm, self.tree = lm, Tree(rows)
        self._pass = TreePass(lm, self.tree, remember=True)
        self.at = self._pass.at
        self.entering: dict[int, Tensor] = {}
        self.inputs: dict[int, Tensor] = {}
        self.sizes: dict[int, Tensor] = {}
        """The usual norm of what a neuron's output is added to."""
        hidden = self._pass.embedded
        with lm.reduced_precision():
            for layer in range(lm.depth):
                if layer in layers:
                    self.entering[layer], hidden = hidden, self._watch(layer, hidden)
                else:
                    hidden = self._pass.block(layer, hidden)
        self.final = hidden

    def _watch(self, layer: int, hidden: Tensor) -> Tensor:
        lm, seen = self.lm, list[Tensor]()
        with hooked({lm.up(layer): lambda x, _: seen.append(x), lm.down(layer): lambda _, y: seen.append(y)}):
            hidden = self._pass.block(layer, hidden)
        self.inputs[layer] = seen[0].float()
        self.sizes[layer] = (seen[1] if lm.architecture.normed else hidden).float().norm(dim=1).median()
        return hidden

    def again(self, paths: Sequence[Sequence[int]], live: Collection[int], layer: int) -> "Rerun":
        """The `live` nodes from this layer on. The other nodes of their paths stay as they were read."""
        fixed = [node for node in dict.fromkeys(node for path in paths for node in path) if node not in live]
        at = self.at(fixed)
        kept = {each: (k[at], v[at]) for each, (k, v) in self._pass.memory.layers.items() if each >= layer}
        past = KeyValueCache({node: slot for slot, node in enumerate(fixed)}, kept)
        return Rerun(self, TreePass(self.lm, self.tree, paths, past=past), layer)


class Rerun:
    def __init__(self, reading: Reading, forward: TreePass, layer: int) -> None:
        self._forward, self._layer, self.at = forward, layer, forward.at
        self.origins = reading.at(forward.nodes)
        """Where its tokens are in the reading."""
        self._entering = reading.entering[layer][self.origins]

    def adding(self, outputs: Tensor, watched: int) -> tuple[Tensor, Tensor]:
        """With these added to the first MLP's output: what the `watched` one reads, and the final states."""
        lm, read = self._forward.lm, list[Tensor]()
        hooks: dict[Projection, Hook] = {
            lm.down(self._layer): lambda _, usual: usual + outputs.to(usual),
            lm.up(watched): lambda x, _: read.append(x),
        }
        with hooked(hooks):
            final = self._forward.run(self._entering, self._layer)
        return read[0].float(), final
