"""What one training gives: all that the detectors have fitted, and the edits that were held out from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact
from factpatch.models.audit.detectors.registry import DETECTORS
from factpatch.models.audit.features.observations import Observations
from factpatch.models.audit.significance import ControlDistribution, Scored
from factpatch.models.lm.model import LanguageModel
from factpatch.models.specs.audits import DetectorKind, DetectorSummary
from factpatch.models.specs.base import Refusal

HELD_OUT = "held_out/"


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

    def choose(self, asked: str, possible: Sequence[DetectorKind]) -> list[DetectorKind]:
        """The detector that was asked for or, for `auto`, all the `possible` ones that can be served."""
        if asked == "auto":
            return [kind for kind in possible if self._serves(kind)]
        if not self._serves(asked):
            message = f"This detector was trained without what `{asked}` needs. Train a new one by rehearsal."
            raise Refusal("not-trained", message, field="detector_id")
        return [asked]

    def _serves(self, kind: DetectorKind) -> bool:
        """A training has tensors only for the detectors of its day that it could run, and rates those."""
        return kind in self.summary.quality or not (DETECTORS[kind].fit or DETECTORS[kind].measure)

    def score(self, kind: DetectorKind, seen: Observations) -> Tensor:
        return DETECTORS[kind].score(self.tensors, self.summary, seen)

    def scored(self, kinds: Sequence[DetectorKind], seen: Observations) -> Scored:
        """One detector's score, or the mix of several."""
        parts = [weight * self.score(kind, seen) for kind, weight in _mix(kinds).items()]
        # The others hardly depend on confidence until edits raise both, and then it would hide the edits.
        matched = all(DETECTORS[kind].matched_on_confidence for kind in kinds)
        return Scored(torch.stack(parts).sum(0), seen.length, seen.probabilities[:, 0] if matched else None)

    def distribution(self, kinds: Sequence[DetectorKind], controls: Observations) -> ControlDistribution:
        margin = sum(weight * DETECTORS[kind].margin for kind, weight in _mix(kinds).items())
        return ControlDistribution(self.scored(kinds, controls), margin)

    @property
    def held_out(self) -> Observations:
        """Edited facts that it was not trained on."""
        return Observations.stored_in(Artifact(self.tensors, {}), HELD_OUT)

    def by_editor(self, caught: Tensor) -> dict[str, float]:
        """The share of each rehearsed editor's held-out facts, from a flag for each of them all."""
        editors = enumerate(self.summary.rehearsed)
        return {name: float(caught[self.tensors["editors"] == i].double().mean()) for i, name in editors}


def _mix(kinds: Sequence[DetectorKind]) -> dict[DetectorKind, float]:
    return {kind: DETECTORS[kind].weight if len(kinds) > 1 else 1 for kind in kinds}
