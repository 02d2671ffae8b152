"""What ROME and MEMIT share: their settings, the search for δ, and one layer's update."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.editors.locate_edit.solver import key_factor, key_history
from factpatch.models.editors.locate_edit.subjects import Subject
from factpatch.models.editors.search.target import SearchSettings, search
from factpatch.models.lm.patch import LowRank, Patch, Sites
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.needs import SensitivityNeed, StatisticsNeed
from factpatch.models.statistics.keys import whitener
from factpatch.models.statistics.sensitivity import basis

_SAME_KEY = 0.95


class LocateEditSettings(SearchSettings):
    layers: list[int]
    contexts: int
    preservation: float
    history: bool
    """Whether the keys of earlier facts are protected."""
    statistics: StatisticsNeed
    seed: int

    def stronger(self) -> "LocateEditSettings":
        return self.model_copy(update={"clamp": 1.25 * self.clamp})


def basis_of(revision: Revision, settings: LocateEditSettings, layers: Sequence[int]) -> Tensor | None:
    """The coordinates in which a δ that is written at these layers is searched. Adam takes the plain ones."""
    if settings.descent == "adam":
        return None
    need = SensitivityNeed(layers=settings.statistics.layers, corpus=settings.statistics.corpus)
    return basis(revision.supplies.get(need), layers, revision.lm.device)


def find_deltas(
    revision: Revision,
    subjects: Sequence[Subject],
    layer: int,
    settings: LocateEditSettings,
    progress: Progress,
) -> Tensor:
    """Each subject's δ at this layer, [n, d]."""
    written_at = [layer] if revision.lm.architecture.normed else settings.layers
    coordinates = basis_of(revision, settings, written_at)
    goals = [subject.goal for subject in subjects]
    return torch.cat(search(revision.load(), goals, layer, settings, progress, coordinates))


def find_values(
    revision: Revision,
    subjects: Sequence[Subject],
    keys: Tensor,
    current: Tensor,
    settings: LocateEditSettings,
    progress: Progress,
) -> Tensor:
    """z = h₀ + δ at the last layer, for `keys` at the first. A remembered z is not searched."""
    stored: dict[frozenset[str], list[tuple[Tensor, Tensor]]] = {}
    for sites in reversed(revision.remembered):
        if sorted(sites.keys) == settings.layers:
            for facts, key, value in zip(
                sites.facts, sites.keys[settings.layers[0]], sites.values, strict=True
            ):
                stored.setdefault(frozenset(facts), []).append((key.to(keys), value.to(keys)))
    values, unknown = current.clone(), []
    for row, (subject, key) in enumerate(zip(subjects, keys, strict=True)):
        # The same facts may have two keys: see `gather_subjects`.
        same = (
            z
            for k, z in stored.get(frozenset(subject.facts), ())
            if F.cosine_similarity(k, key, 0) > _SAME_KEY
        )
        if (value := next(same, None)) is None:
            unknown.append(row)
        else:
            values[row] = value
    if unknown:
        lean = _shrink_clamp(revision, settings, len(subjects))
        deltas = find_deltas(
            revision, [subjects[row] for row in unknown], settings.layers[-1], lean, progress
        )
        values[revision.lm.index(unknown)] += deltas
    return values


def _shrink_clamp(revision: Revision, settings: LocateEditSettings, new: int) -> LocateEditSettings:
    """Harm adds up over facts, and grows with δ's square. So δ shrinks as they crowd the space of keys."""
    if settings.descent == "adam":
        return settings
    crowding = (len(revision.facts) + new / 2) / revision.lm.key_width
    return settings.model_copy(update={"clamp": settings.clamp * max(0.5, (1 + 15 * crowding) ** -0.4)})


def solve_key_factor(
    revision: Revision,
    settings: LocateEditSettings,
    subjects: Sequence[Subject],
    layer: int,
    keys: Tensor,
    *,
    exact: bool,
    solved: Sequence[Tensor] = (),
) -> Tensor:
    """A = (I + KᵀMK)⁻¹ KᵀM for keys [n, d_k], without the identity if `exact`.

    The stored keys of the `subjects` give way. Those `solved` just now, each [1, d_k], are protected.
    """
    statistics = revision.supplies.get(settings.statistics)
    rewritten = {identity for subject in subjects for identity in subject.facts}
    white, history = whitener(statistics, layer, revision.lm.device), keys[:0]
    if settings.history:
        stored = key_history(revision, statistics, layer, rewritten)
        history = torch.cat([stored, torch.cat([*solved, history]) @ white.T])
    return key_factor(white, settings.preservation, history, keys, exact=exact)


def layer_patch(revision: Revision, layer: int, residuals: Tensor, key_factor: Tensor) -> Patch:
    """Δ = R·A, for residuals [n, d]."""
    lm = revision.lm
    return Patch({lm.name(layer, lm.architecture.down): LowRank(residuals.T.cpu(), key_factor.cpu())})


def sites_patch(subjects: Sequence[Subject], keys: dict[int, Tensor], values: Tensor) -> Patch:
    facts = [list(subject.facts) for subject in subjects]
    return Patch(sites=(Sites(facts, {layer: k.cpu() for layer, k in keys.items()}, values.cpu()),))
