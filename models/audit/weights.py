"""The weights detector: where the difference from a reference acts.

An editor's update is Δ = R·KᵀC⁻¹, near enough. With C = LLᵀ, the rows of Δ·L therefore span the whitened
keys L⁻¹k of what was edited. A token is suspect by how much Δ moves its output, and by the share of its
whitened key that lies in that span.
"""

from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor

from factpatch.models.audit.differences import Differences, differences
from factpatch.models.audit.observations import Observations
from factpatch.models.editors.presets import PRESETS
from factpatch.models.editors.statistics import whitener
from factpatch.models.specs.needs import BaselineNeed, StatisticsNeed
from factpatch.models.supplies import Progress, Revision

# A change of this share of an MLP's usual output is too small to matter.
FLOOR = 0.02


class Span(NamedTuple):
    white: Tensor  # [d_k, d_k]: L⁻¹
    basis: Tensor  # [rank, d_k]: orthonormal rows
    values: Tensor  # [rank]: the singular values of Δ·L


def _statistics(reference: Revision, layers: Collection[int]) -> StatisticsNeed:
    """Those that the editors use, where they will do."""
    usual = {layer for part in PRESETS.get(reference.lm.shape, {}).values() for layer in part["layers"]}
    return StatisticsNeed(layers=list(usual if usual.issuperset(layers) else layers))


class Lens:
    """Reads keys against the differences. Making one may load the reference."""

    def __init__(self, found: Differences, reference: Revision, device: torch.device) -> None:
        self._device = device
        self._usual = reference.supplies.get(BaselineNeed()).tensors["length"].tolist()
        self._changes: dict[int, Tensor] = {}
        self.spans: dict[int, Span] = {}
        ranks = {layer: tensor.rank for layer, (tensor, _) in found.down.items() if tensor.rank}
        statistics = reference.supplies.get(_statistics(reference, ranks)) if ranks else None
        for layer, (_, change) in found.down.items():
            if statistics is None or layer not in ranks:
                self._changes[layer] = change
                continue
            change, white = change.to(device), whitener(statistics, layer, device)
            outputs = torch.linalg.eigh((change @ change.T).double()).eigenvectors[:, -ranks[layer] :].float()
            inputs = outputs.T @ change
            spread = torch.linalg.solve_triangular(white, inputs, upper=False, left=False)
            _, values, basis = torch.linalg.svd(spread, full_matrices=False)
            self._changes[layer], self.spans[layer] = inputs, Span(white, basis, values)

    def share(self, layer: int, keys: Tensor) -> Tensor:
        """How much of each whitened key's squared length lies in the layer's span."""
        white, basis, _ = self.spans[layer]
        whitened = keys.float() @ white.T
        return (whitened @ basis.T).square().sum(1) / whitened.square().sum(1).clamp(min=1e-12)

    def __call__(self, layer: int, keys: Tensor) -> Tensor:
        if layer not in self._changes:
            return keys.new_zeros(len(keys))
        moved: Tensor = (keys.float() @ self._changes[layer].to(self._device).T).norm(dim=1) / self._usual[
            layer
        ]
        return moved * self.share(layer, keys) if layer in self.spans else moved


def compared(revision: Revision, reference: Revision, progress: Progress) -> tuple[Differences, Lens]:
    """The last comparison is kept, since audits of one pair tend to follow each other."""
    key = tuple((r.supplies.name, r.draft.digest) for r in (revision, reference))
    memo = revision.lm.memo
    if memo.get("compared", (None,))[0] != key:
        memo.pop("compared", None)
        found = differences(revision, reference, progress)
        memo["compared"] = key, found, Lens(found, reference, revision.lm.device)
    return memo["compared"][1], memo["compared"][2]


def score(seen: Observations) -> Tensor:
    """The logarithm of the most that the layers together do to any suspect token. 0 is nothing."""
    suspects = seen.suspects
    totals = seen.change[suspects].sum(1).double()
    most = totals.new_zeros(len(seen.length)).scatter_reduce(0, seen.owners[suspects], totals, "amax")
    return (most / FLOOR).clamp(min=1).log()
