"""What a model's matrices read, with no more of the model run than it takes."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.linear import Projection
from factpatch.models.lm.linear import input_of as input_of
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import Example
from factpatch.models.lm.tree import Tree


@torch.no_grad()
def mlp_inputs(
    lm: LanguageModel,
    rows: Sequence[Example],
    layer: int,
    report: Callable[[int, int], None] | None = None,
) -> list[Tensor]:
    """For each row, [1 + labels, d]: at its prompt's last token, and at each label."""

    def work(batch: list[Example]) -> list[Tensor]:
        tree = Tree([[*row.prompt, *row.labels] for row in batch])
        forward = lm.forward(tree)
        with lm.reduced_precision():
            read = input_of(mlp_entry(lm, layer), forward.run)
        return [read[forward.at(p[len(row.prompt) - 1 :])] for row, p in zip(batch, tree.paths, strict=True)]

    return in_batches(rows, work, size=lambda row: len(row.inputs), budget=lm.budget(), report=report)


def mlp_entry(lm: LanguageModel, layer: int) -> Projection:
    """The first of an MLP's matrices to run."""
    return lm.projections[lm.neuron_inputs(layer)[0][0]]
