"""G = E[ggᵀ], the Fisher matrix of an MLP's output: how much each direction of δ changes ordinary text.

An update that writes δ at one key leaks a little of δ at every other, and the harm is about δᵀGδ.
G's eigenvalues span three orders of magnitude, so the direction matters far more than the length.
"""

import random
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from factpatch.models.artifact import Artifact
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.model import hooked
from factpatch.models.lm.tree import Tree
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.needs import SensitivityNeed
from factpatch.models.statistics.text import ordinary_rows

_LONG = 100
_RIDGE = 0.05
_SCORED_AT_ONCE = 256


@torch.enable_grad()
def build_sensitivity(need: SensitivityNeed, revision: Revision, progress: Progress) -> Artifact:
    rows = ordinary_rows(revision, need.corpus)
    lm = revision.load()
    # Two thirds are long rows, in their own order, which has every length.
    long, short = ([row for row in rows if (len(row) > _LONG) == wanted] for wanted in (True, False))
    random.Random(0).shuffle(short)
    rows = [*first_rows(long, 4 * lm.width), *first_rows(short, 2 * lm.width)]
    sums = {layer: torch.zeros(lm.width, lm.width, device=lm.device) for layer in need.layers}
    generator = torch.Generator(lm.device).manual_seed(0)
    budget = lm.budget(gradients=True) // 2

    def at_the_top(hidden: Tensor) -> Tensor:
        return torch.autograd.grad(sampled_loss(lm.logits(hidden.requires_grad_()), generator), hidden)[0]

    def work(batch: list[list[int]]) -> list[None]:
        forward = lm.forward(Tree(batch))
        outputs: dict[int, Tensor] = {}
        hidden = forward.run(stop=need.layers[0]).detach().requires_grad_()
        # One long row may be more than a large model's batch. Its blocks are then run again on the way back.
        is_long = len(hidden) > 2 * budget
        run = partial(checkpoint, forward.block, use_reentrant=False) if is_long else forward.block

        def keep(layer: int, _: Tensor, output: Tensor) -> Tensor:
            outputs.setdefault(layer, output)
            return output

        with lm.reduced_precision(), hooked({lm.down(layer): partial(keep, layer) for layer in need.layers}):
            for layer in range(need.layers[0], lm.depth):
                hidden = run(layer, hidden)
            top = torch.cat([at_the_top(part) for part in hidden.detach().split(_SCORED_AT_ONCE)])
            gradients = torch.autograd.grad(hidden, [outputs[layer] for layer in need.layers], top)
        for layer, gradient in zip(need.layers, gradients, strict=True):
            ordinary = gradient[forward.positions > 0].float()
            sums[layer].addmm_(ordinary.T, ordinary)
        return [None] * len(batch)

    report = partial(progress, "measuring sensitivity")
    in_batches(rows, work, size=len, budget=budget, report=report)
    scaled = {
        str(layer): (total / total.diagonal().mean()).nan_to_num().cpu() for layer, total in sums.items()
    }
    return Artifact(scaled, {"tokens": sum(map(len, rows))})


def sampled_loss(logits: Tensor, generator: torch.Generator) -> Tensor:
    """With labels drawn from the model itself, its gradients give the Fisher matrix, whatever the text."""
    below = logits.detach().softmax(-1).cumsum(-1)
    drawn = torch.rand(len(logits), 1, generator=generator, device=logits.device) * below[:, -1:]
    return F.cross_entropy(logits, torch.searchsorted(below, drawn)[:, 0], reduction="sum")


def first_rows(rows: list[list[int]], tokens: int) -> list[list[int]]:
    starts = accumulate(map(len, rows), initial=0)
    return [row for row, start in zip(rows, starts, strict=False) if start < tokens]


def basis(sensitivity: Artifact, layers: Sequence[int], device: torch.device) -> Tensor:
    """T, [d, d], such that δ = T·u does the harm of a random vector of length ‖u‖ at these layers."""

    def invert() -> Tensor:
        mean = torch.stack([sensitivity.tensors[str(layer)] for layer in layers]).mean(0)
        values, vectors = torch.linalg.eigh(mean.to(device))
        scaled: Tensor = vectors / ((values.clamp(min=0) + _RIDGE) / (1 + _RIDGE)).sqrt()
        return scaled

    return sensitivity.derive((tuple(layers), device), invert)
