"""Subjects' keys, and the outputs that δ is added to, as the model's weights now give them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from factpatch.models.editors.locate_edit.subjects import Subject
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.model import LanguageModel, hooked
from factpatch.models.lm.tree import Tree


class Reader:
    """A reading starts at the lowest key layer of the one before: the blocks below must not have changed."""

    def __init__(self, lm: LanguageModel, subjects: Sequence[Subject]) -> None:
        self._lm, self._budget = lm, lm.budget()
        self._heads = [[row.example.prompt[: min(row.sites) + 1] for row in s.rows] for s in subjects]
        self._entering: dict[tuple[int, ...], tuple[int, Tensor]] = {}

    @torch.no_grad()
    def read(self, key_layers: Sequence[int], layer: int) -> tuple[dict[int, Tensor], Tensor]:
        """Each subject's keys at `key_layers`, which rise, and its output at `layer`, as means over its rows.

        The output is the block's, or W's where that is normalised.
        """
        lm, heads = self._lm, self._heads
        lowest = min(key_layers, default=layer)

        def work(batch: list[int]) -> list[Tensor]:
            tree = Tree([head for index in batch for head in heads[index]])
            forward = lm.forward(tree)
            at = forward.at(path[-1] for path in tree.paths)
            start, hidden = self._entering.get(tuple(batch), (0, forward.embedded))
            hidden = forward.run(hidden.to(lm.device), start, lowest)
            self._entering[tuple(batch)] = lowest, hidden.cpu()
            keys: list[Tensor] = []
            values: list[Tensor] = []
            with (
                hooked({lm.down(key_layer): lambda key, _: keys.append(key[at]) for key_layer in key_layers}),
                hooked({lm.down(layer): lambda _, value: values.append(value[at])}),
            ):
                block = forward.run(hidden, lowest, layer + 1)[at]
            columns = torch.cat([*keys, values[0] if lm.architecture.normed else block], dim=1).float()
            return [rows.mean(0) for rows in columns.split([len(heads[index]) for index in batch])]

        found = in_batches(
            range(len(heads)), work, size=lambda index: sum(map(len, heads[index])), budget=self._budget
        )
        *keys, outputs = torch.stack(found).split([*map(lm.key_width_at, key_layers), lm.width], dim=1)
        return {at: key.contiguous() for at, key in zip(key_layers, keys, strict=True)}, outputs.contiguous()
