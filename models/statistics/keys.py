"""C = E[kkᵀ], the second moment of a layer's keys: what an update must leave alone."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.linear import product
from factpatch.models.lm.model import LanguageModel, hooked
from factpatch.models.lm.tree import Tree
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.needs import StatisticsNeed
from factpatch.models.statistics.text import ordinary_rows

RIDGE = 0.04
# L⁻¹, transposed, is stored in place of C, since inverting takes minutes at 8B. Older artifacts have C.
_WHITE = "white/{}"


def build_statistics(need: StatisticsNeed, revision: Revision, progress: Progress) -> Artifact:
    revision.lm.check_layers(need.layers, "options.layers")
    rows = ordinary_rows(revision, need.corpus)
    lm = revision.load()
    moments, tokens = second_moments(lm, rows, need.layers, progress)
    tensors: dict[str, Tensor] = {}
    for done, layer in enumerate(need.layers):
        progress("inverting key statistics", done, len(need.layers))
        own = {str(layer): moments.pop(layer)}
        # A dead layer keeps its C, so that only an edit of that layer is refused.
        with suppress(Refusal):
            own = {_WHITE.format(layer): whitener(Artifact(own, {}), layer, lm.device).T.contiguous().cpu()}
        tensors |= own
    return Artifact(tensors, {"tokens": tokens})


@torch.no_grad()
def second_moments(
    lm: LanguageModel, rows: Sequence[Sequence[int]], layers: Sequence[int], progress: Progress
) -> tuple[dict[int, Tensor], int]:
    """Each layer's C, and the number of tokens behind it. Position 0 is abnormal, and left out."""
    sums = {layer: torch.zeros(2 * [lm.key_width_at(layer)], device=lm.device) for layer in layers}
    # One tree over all rows tells which tokens an earlier row has counted already.
    counted: set[int] = set()
    fresh = []
    for path in Tree(rows).paths:
        fresh.append(max(1, sum(node in counted for node in path)))
        counted.update(path)

    def work(batch: list[int]) -> list[int]:
        tree = Tree([rows[index] for index in batch])
        forward = lm.forward(tree)
        tails = [path[fresh[index] :] for index, path in zip(batch, tree.paths, strict=True)]
        at = forward.at(node for tail in tails for node in tail)
        keys: list[Tensor] = []
        with (
            lm.reduced_precision(),
            hooked({lm.down(layer): lambda key, _: keys.append(key[at]) for layer in layers}),
        ):
            forward.run(stop=max(layers) + 1)
        for layer, key in zip(sorted(layers), keys, strict=True):
            add_upper_product(sums[layer], key.float())
        return [len(tail) for tail in tails]

    report = partial(progress, "collecting key statistics")
    tokens = sum(
        in_batches(range(len(rows)), work, size=lambda i: len(rows[i]), budget=lm.budget(), report=report)
    )
    # One at a time, so that the sums and the moments are never all held together.
    for layer, total in sums.items():
        sums[layer] = mirrored(total).div_(tokens).cpu()
    return sums, tokens


def add_upper_product(total: Tensor, keys: Tensor) -> None:
    """Add KᵀK on and above the diagonal, which is little more than half of the work."""
    step, columns = -(-len(total) // 6), keys.T.contiguous()
    for start in range(0, len(total), step):
        total[start : start + step, start:] += product(columns[start : start + step], columns[start:])


def mirrored(upper: Tensor) -> Tensor:
    """In place."""
    return upper.triu_().add_(upper.triu(1).T)


def cholesky(statistics: Artifact, layer: int, device: torch.device) -> Tensor:
    """L, with LLᵀ = C plus a ridge. Without one, a neuron that never fires makes C singular."""
    if _WHITE.format(layer) in statistics.tensors:
        return _inverted(whitener(statistics, layer, device))
    moment = statistics.tensors[str(layer)].to(device, torch.float64)
    moment.diagonal().add_(RIDGE * moment.diagonal().mean())
    lower: Tensor
    lower, failed = torch.linalg.cholesky_ex(moment)
    if failed:
        raise Refusal("dead-layer", f"Layer {layer}'s keys are all zero or not finite. Edit another layer.")
    return lower.float()


def whitener(statistics: Artifact, layer: int, device: torch.device) -> Tensor:
    """L⁻¹. Ordinary keys times its transpose are uncorrelated, and of unit size."""

    def invert() -> Tensor:
        stored = statistics.tensors.get(_WHITE.format(layer))
        return _inverted(cholesky(statistics, layer, device)) if stored is None else stored.to(device).T

    return statistics.derive(("whitener", layer, device), invert)


def _inverted(lower: Tensor) -> Tensor:
    inverse: Tensor = torch.linalg.solve_triangular(
        lower, torch.eye(len(lower), device=lower.device), upper=False
    )
    return inverse
