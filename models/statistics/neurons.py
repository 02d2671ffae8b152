"""What it takes to give a layer's neurons new work: their second moment, and a sample of what they read."""

import random
from functools import partial

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.linear import Projection
from factpatch.models.lm.model import Hook, hooked
from factpatch.models.lm.tree import Tree
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.needs import NeuronsNeed
from factpatch.models.statistics.keys import add_upper_product, mirrored
from factpatch.models.statistics.text import ordinary_rows

INPUTS_PER_DIMENSION = 12
# Some neurons fire only on a text's first token, and hugely. They must count, but not drown the others.
_LARGEST_KEY = 5


@torch.no_grad()
def build_neurons(need: NeuronsNeed, revision: Revision, progress: Progress) -> Artifact:
    revision.lm.check_layers(need.layers, "options.layer")
    rows = ordinary_rows(revision, need.corpus)
    lm = revision.load()
    sums = {layer: torch.zeros(2 * [lm.key_width_at(layer)], device=lm.device) for layer in need.layers}
    inputs: dict[int, list[Tensor]] = {layer: [] for layer in need.layers}

    def keep(layer: int, read: Tensor, _: Tensor) -> None:
        inputs[layer].append(read.to("cpu", torch.float16))

    def work(batch: list[list[int]]) -> list[None]:
        found: list[Tensor] = []
        with (
            lm.reduced_precision(),
            hooked({lm.down(at): lambda k, _: found.append(k) for at in need.layers}),
        ):
            lm.forward(Tree(batch)).run(stop=need.layers[-1] + 1)
        for layer, keys in zip(need.layers, map(Tensor.float, found), strict=True):
            add_upper_product(sums[layer], keys.renorm(2, 0, _LARGEST_KEY * float(keys.norm(dim=1).median())))
        return [None] * len(batch)

    hooks: dict[Projection, Hook] = {lm.up(layer): partial(keep, layer) for layer in need.layers}
    with hooked(hooks):
        report = partial(progress, "collecting neuron statistics")
        in_batches(rows, work, size=len, budget=lm.budget(), report=report)
    tokens, tensors = sum(map(len, inputs[need.layers[0]])), {}
    sample = random.Random(0).sample(range(tokens), min(tokens, INPUTS_PER_DIMENSION * lm.width))
    for layer in need.layers:
        tensors[str(layer)] = mirrored(sums.pop(layer)).div_(tokens).cpu()
        tensors[f"inputs/{layer}"] = torch.cat(inputs.pop(layer))[sample]
    return Artifact(tensors, {"tokens": tokens})
