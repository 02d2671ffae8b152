"""A trained detector: DEED's stumps and the trace network, with what they caught of held-out edits."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact
from factpatch.models.audit.detectors import deed, trace
from factpatch.models.audit.features.observations import Observations
from factpatch.models.audit.significance import ControlDistribution, Scored
from factpatch.models.lm.model import LanguageModel
from factpatch.models.specs.audits import DetectorKind, DetectorSummary
from factpatch.models.specs.base import Refusal

# What a unit of each detector's score counts for in `auto`. The trace's are log-odds.
MIX: dict[DetectorKind, float] = {"deed": 3, "trace": 1, "weights": 45}
# See `ControlDistribution`.
_MARGINS: dict[DetectorKind, float] = {"deed": 0.14, "trace": 5, "weights": 0.2}
# The share at which `weights` alone would call a fact edited, if there were no controls.
_EVEN_WEIGHTS = 0.5


@dataclass(frozen=True)
class TrainedDetectors:
    tensors: dict[str, Tensor]
    summary: DetectorSummary

    @staticmethod
    def stored_in(artifact: Artifact, lm: LanguageModel) -> "TrainedDetectors":
        if "quality" not in artifact.summary:
            raise Refusal("not-a-detector", "That id is not a detector's.", field="detector_id")
        summary = DetectorSummary.model_validate(artifact.summary)
        if summary.architecture != str(lm.shape):
            raise Refusal(
                "other-architecture",
                f"The detector was trained for {summary.architecture}, and the model is {lm.shape}. "
                "Train one for this model.",
                field="detector_id",
            )
        return TrainedDetectors(dict(artifact.tensors), summary)

    def score(self, kind: DetectorKind, seen: Observations) -> Tensor:
        """Above 0 is more like an edit than not."""
        if kind == "deed":
            return deed.score(self.tensors, deed.features(seen, self.summary.features, self.summary.top_k))
        return (
            trace.score(self.tensors, seen)
            if kind == "trace"
            else seen.highest(seen.pooled).double() - _EVEN_WEIGHTS
        )

    def scored(self, kinds: Sequence[DetectorKind], seen: Observations) -> Scored:
        """One detector's score, or the mix of several."""
        parts = [weight * self.score(kind, seen) for kind, weight in _mix(kinds).items()]
        # The others hardly depend on confidence until edits raise both, and then it would hide the edits.
        confidence = seen.probabilities[:, 0] if list(kinds) == ["deed"] else None
        return Scored(torch.stack(parts).sum(0), seen.length, confidence)

    def null(self, kinds: Sequence[DetectorKind], controls: Observations) -> ControlDistribution:
        margin = sum(weight * _MARGINS[kind] for kind, weight in _mix(kinds).items())
        return ControlDistribution(self.scored(kinds, controls), margin)

    @property
    def held_out(self) -> Observations:
        """Edited facts that it was not trained on."""
        return Observations(*(self.tensors[f"held_out/{name}"] for name in Observations._fields))

    def by_editor(self, caught: Tensor) -> dict[str, float]:
        """The share of each rehearsed editor's held-out facts, from a flag for each of them all."""
        editors = enumerate(self.summary.rehearsed)
        return {name: float(caught[self.tensors["editors"] == i].double().mean()) for i, name in editors}


def _mix(kinds: Sequence[DetectorKind]) -> dict[DetectorKind, float]:
    return {kind: MIX[kind] if len(kinds) > 1 else 1 for kind in kinds}
