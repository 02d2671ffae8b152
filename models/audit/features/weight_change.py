"""Where the difference from a reference acts.

An editor's update is Δ = R·KᵀC⁻¹, near enough. With C = LLᵀ, the rows of Δ·L therefore span the whitened
keys L⁻¹k of what was edited, and a token is suspect by the share of its whitened key that lies in that span.
An editor with no statistics writes Δ = R·Kᵀ, and the rows of Δ·L⁻ᵀ span them.
A dense Δ has no span. There a token is suspect by how far Δ moves its output.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.artifact import Artifact
from factpatch.models.audit.features.differences import Differences, differences
from factpatch.models.editing.calibration import calibrated_statistics
from factpatch.models.editors.hypernetwork.design import default_layers
from factpatch.models.editors.locate_edit.presets import PRESETS
from factpatch.models.editors.locate_edit.settings import statistics_for
from factpatch.models.editors.neurons.settings import placed
from factpatch.models.lm.linear import product
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.needs import BaselineNeed, NeuronsNeed, StatisticsNeed
from factpatch.models.specs.options import PreciseOptions
from factpatch.models.statistics.keys import whitener


class Span(NamedTuple):
    white: Tensor  # [d_k, d_k]: L⁻¹
    basis: Tensor  # [rank, d_k]: orthonormal rows
    values: Tensor  # [rank]: the singular values of the whitened Δ

    def coordinates(self, keys: Tensor) -> Tensor:
        """[keys, rank]. The square of a row's length is that key's share."""
        return F.normalize(product(keys.float(), self.white)) @ self.basis.T


def _span(change: Tensor, rank: int, white: Tensor) -> Span:
    """Whitening stretches a plain key less than it does a random direction, and C⁻¹k more."""
    outputs = torch.linalg.eigh(product(change, change).double()).eigenvectors[:, -rank:].float()
    rows = outputs.T @ change
    stretch = product(torch.linalg.qr(rows.T).Q.T, white).norm() ** 2 / rank
    if stretch < white.norm() ** 2 / len(white):
        keys = product(rows, white)
    else:
        keys = torch.linalg.solve_triangular(white, rows, upper=False, left=False)
    _, values, basis = torch.linalg.svd(keys, full_matrices=False)
    return Span(white, basis, values)


def _statistics(reference: Revision, layers: Collection[int]) -> Artifact:
    """Any that an editor has had collected will do, if they have these layers."""
    lm, supplies = reference.lm, reference.supplies
    known: list[StatisticsNeed | NeuronsNeed] = [
        calibrated_statistics(lm.depth),
        StatisticsNeed(layers=default_layers(lm.depth)),
    ]
    with suppress(Refusal):
        known.append(placed(lm, PreciseOptions()).statistics)
    ready = (need for need in known if {*layers} <= {*need.layers} and supplies.has(need))
    return supplies.get(next(ready, statistics_for(PRESETS.get(lm.shape, {}), layers)))


class WeightChange:
    """Reads keys against the differences. Making one may load the reference."""

    def __init__(self, found: Differences, reference: Revision, device: torch.device) -> None:
        self._device = device
        self._dense: dict[int, Tensor] = {}
        self.spans: dict[int, Span] = {}
        ranks = {
            layer: tensor.rank
            for layer, (tensor, _) in found.down.items()
            if tensor.rank and layer in found.edited
        }
        statistics = _statistics(reference, ranks) if ranks else None
        for layer, (_, change) in found.down.items():
            if statistics is None or layer not in ranks:
                self._dense[layer] = change
                continue
            self.spans[layer] = _span(change.to(device), ranks[layer], whitener(statistics, layer, device))
        self._usual = reference.supplies.get(BaselineNeed()).tensors["length"].tolist() if self._dense else []
        # Layers of one rank hold the same edits.
        self._groups = [[layer for layer in ranks if ranks[layer] == rank] for rank in set(ranks.values())]
        # Beside a fine-tune or an adapter, the edited layers alone say where the edits are.
        if self._dense and not (ranks and (found.widespread or found.adapter)):
            self._groups.append(list(self._dense))
        self.layers = sorted(layer for group in self._groups for layer in group)

    @property
    def most_edited(self) -> dict[int, Span]:
        """The spans of the largest group of layers that hold the same edits."""
        groups = ([layer for layer in group if layer in self.spans] for group in self._groups)
        return {layer: self.spans[layer] for layer in max(groups, key=len)}

    def read(self, layer: int, keys: Tensor) -> Tensor:
        """From 0 to 1, for each of the layer's keys."""
        if layer not in self.layers:
            return keys.new_zeros(len(keys))
        if layer in self.spans:
            return self.spans[layer].coordinates(keys).square().sum(1)
        moved = product(keys.float(), self._dense[layer].to(self._device)).norm(dim=1)
        return torch.div(moved, moved + self._usual[layer])

    def pool(self, readings: Tensor) -> Tensor:
        """From [tokens, layers] to [tokens]. A name that only resembles an edited one fades with depth."""
        means = [torch.stack([readings[:, layer] for layer in group]).mean(0) for group in self._groups]
        return torch.stack([readings.new_zeros(len(readings)), *means]).amax(0)


def compared(revision: Revision, reference: Revision, progress: Progress) -> tuple[Differences, WeightChange]:
    """The last comparison is kept, since audits of one pair tend to follow each other."""
    key = tuple((r.supplies.name, r.draft.digest) for r in (revision, reference))
    memo = revision.lm.memo
    if memo.get("compared", (None,))[0] != key:
        memo.pop("compared", None)
        found = differences(revision, reference, progress)
        memo["compared"] = key, found, WeightChange(found, reference, revision.lm.device)
    return memo["compared"][1], memo["compared"][2]
