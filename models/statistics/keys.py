"""C = E[kkᵀ], the second moment of a layer's keys: what an update must leave alone."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.model import LanguageModel, hooked
from factpatch.models.lm.tree import Tree
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.needs import StatisticsNeed
from factpatch.models.statistics.text import ordinary_rows

RIDGE = 0.04


def build_statistics(need: StatisticsNeed, revision: Revision, progress: Progress) -> Artifact:
    revision.lm.check_layers(need.layers, "options.layers")
    rows = ordinary_rows(revision, need.corpus)
    lm = revision.load()
    moments, tokens = second_moments(lm, rows, need.layers, progress)
    return Artifact({str(layer): moment for layer, moment in moments.items()}, {"tokens": tokens})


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
        with hooked({lm.down(layer): lambda key, _: keys.append(key[at]) for layer in layers}):
            forward.run(stop=max(layers) + 1)
        for layer, key in zip(sorted(layers), keys, strict=True):
            _add_upper_product(sums[layer], key.float())
        return [len(tail) for tail in tails]

    report = partial(progress, "collecting key statistics")
    tokens = sum(
        in_batches(range(len(rows)), work, size=lambda i: len(rows[i]), budget=lm.budget(), report=report)
    )
    return {layer: ((s.triu() + s.triu(1).T) / tokens).cpu() for layer, s in sums.items()}, tokens


def _add_upper_product(total: Tensor, keys: Tensor) -> None:
    """Add KᵀK on and above the diagonal, which is little more than half of the work."""
    step = -(-len(total) // 6)
    for start in range(0, len(total), step):
        total[start : start + step, start:].addmm_(keys[:, start : start + step].T, keys[:, start:])


def cholesky(statistics: Artifact, layer: int, device: torch.device) -> Tensor:
    """L, with LLᵀ = C plus a ridge. Without one, a neuron that never fires makes C singular."""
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
        lower = cholesky(statistics, layer, device)
        inverse: Tensor = torch.linalg.solve_triangular(
            lower, torch.eye(len(lower), device=device), upper=False
        )
        return inverse

    return statistics.derive(("whitener", layer, device), invert)


def whiten(keys: Tensor, white: Tensor) -> Tensor:
    """`keys @ white.T`, without most of the triangle of zeros."""
    step = -(-len(white) // 6)
    stops = range(step, len(white) + step, step)
    return torch.cat([keys[:, :stop] @ white[stop - step : stop, :stop].T for stop in stops], dim=1)
