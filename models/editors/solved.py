"""What ROME and MEMIT share: their settings, and one layer's update."""

from collections.abc import Sequence

from torch import Tensor

from factpatch.models.editors.search import SearchSettings
from factpatch.models.editors.solver import key_factor, key_history
from factpatch.models.editors.statistics import cholesky
from factpatch.models.editors.subjects import Subject
from factpatch.models.lm.patch import LowRank, Patch, Sites
from factpatch.models.specs.needs import StatisticsNeed
from factpatch.models.supplies import Revision


class SolvedSettings(SearchSettings):
    layers: list[int]
    contexts: int
    preservation: float
    history: bool
    """Whether the keys of earlier facts are protected."""
    statistics: StatisticsNeed
    seed: int

    def stronger(self) -> "SolvedSettings":
        """With fewer contexts, the key comes closer to that of the prompt itself."""
        changes = {"clamp": 1.5 * self.clamp, "preservation": self.preservation / 2, "steps": self.steps + 6}
        return self.model_copy(update=changes | {"contexts": (self.contexts + 1) // 2})


def update(
    revision: Revision,
    settings: SolvedSettings,
    subjects: Sequence[Subject],
    layer: int,
    keys: Tensor,
    residuals: Tensor,
    *,
    exact: bool,
) -> Patch:
    """Δ = R (I + KᵀMK)⁻¹ KᵀM for keys [n, d_k] and residuals [n, d], without the identity if `exact`."""
    lm = revision.lm
    lower = cholesky(revision.supplies.get(settings.statistics), layer, lm.device)
    rewritten = {identity for subject in subjects for identity in subject.facts}
    history = key_history(revision, layer, rewritten) if settings.history else keys[:0]
    factor = key_factor(lower, settings.preservation, history, keys, exact=exact)
    return Patch({lm.name(layer, lm.architecture.down): LowRank(residuals.T.cpu(), factor.cpu())})


def record(subjects: Sequence[Subject], keys: dict[int, Tensor], values: Tensor) -> Patch:
    facts = [list(subject.facts) for subject in subjects]
    return Patch(sites=(Sites(facts, {layer: k.cpu() for layer, k in keys.items()}, values.cpu()),))
