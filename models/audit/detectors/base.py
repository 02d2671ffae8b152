"""What a detector is. Controls, p-values, recall and verdicts are shared, and no part of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from torch import Tensor

from factpatch.models.audit.features.differences import Differences
from factpatch.models.audit.features.examples import Examples
from factpatch.models.audit.features.observations import Observations
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.audits import DETECTOR_NEEDS, Access, DetectorKind, DetectorSummary
from factpatch.models.specs.facts import Query

Tensors = Mapping[str, Tensor]


@dataclass(frozen=True)
class Detector:
    name: DetectorKind
    score: Callable[[Tensors, DetectorSummary, Observations], Tensor]
    """From what was fitted to a score for each prompt, in float64. Above 0 is more like an edit than not."""
    _: KW_ONLY
    weight: float
    """What a unit of its score counts for in `auto`, whose unit is one of log-odds."""
    margin: float
    """How far above the highest controls a fact must score. See `ControlDistribution`."""
    matched_on_confidence: bool = False
    """Whether its controls are matched on the likeliest token's probability too, and not on length alone."""
    applies: Callable[[Differences], bool] = lambda differences: True
    """Whether `auto` counts it for a model that differs so from its reference. Its evidence shows anyway."""
    measure: Callable[[Revision, Revision | None, Sequence[Query], Progress], Tensors] | None = None
    """From a revision and its reference, tensors that `Observations` lacks: on the CPU, a row for each query.

    They come back as `seen.measured[name]`.
    """
    fit: Callable[[Examples, DetectorSummary, int], Tensors] | None = None
    """From examples and a seed to tensors on the CPU. All detectors' are stored together: name them apart."""
    heat: Callable[[Tensors, Observations], Tensor] | None = None
    """[tokens, layers], from 0 to 1: where it sees an edit."""

    @property
    def needs(self) -> set[Access]:
        return DETECTOR_NEEDS[self.name]
