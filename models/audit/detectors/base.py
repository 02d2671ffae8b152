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
    weight: float = 1
    """What a unit of its score counts for in `auto`, for trainings that fitted none."""
    margin: float = 0
    """How far above the highest controls a fact must score, likewise. See `ControlDistribution`."""
    votes: bool = False
    """Whether the sign of its score is a published classifier's verdict, and is shown as such."""
    applies: Callable[[Differences], bool] = lambda differences: True
    """Whether `auto` counts it for a model that differs so from its reference. Its evidence shows anyway."""
    measure: Callable[[Revision, Revision | None, Sequence[Query], Progress], Tensors] | None = None
    """From a revision and its reference, tensors that `Observations` lacks: on the CPU, a row for each query.

    They come back as `seen.measured[name]`.
    """
    amid: Callable[[Tensors, Tensors], Tensors] | None = None
    """From what it measured on rehearsed edits and on a model's controls, to the edits' in that model."""
    fit: Callable[[Examples, DetectorSummary, int], Tensors] | None = None
    """From examples and a seed to tensors on the CPU. All detectors' are stored together: name them apart."""
    heat: Callable[[Tensors, Observations], Tensor] | None = None
    """[tokens, layers], from 0 to 1: where it sees an edit."""

    @property
    def needs(self) -> set[Access]:
        return DETECTOR_NEEDS[self.name]

    @property
    def compares_answers(self) -> bool:
        """Such a detector sees which fact has changed. The others see that a subject was written to."""
        return "reference" in self.needs and not self.needs & {"weights", "activations"}
