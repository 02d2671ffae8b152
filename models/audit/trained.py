"""What one training gives: all that the detectors have fitted, and the edits that were held out from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from scipy.stats import binomtest
from torch import Tensor

from factpatch.models.artifact import Artifact
from factpatch.models.audit.detectors.registry import DETECTORS
from factpatch.models.audit.features.observations import Observations
from factpatch.models.audit.significance import ControlDistribution, Scored
from factpatch.models.lm.model import LanguageModel
from factpatch.models.specs.audits import DetectorKind, DetectorSummary
from factpatch.models.specs.base import Refusal

HELD_OUT = "held_out/"
_CONFIDENCE, _HIGH = 0.8, 0.95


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

    def with_search_costs(self, kinds: Sequence[DetectorKind], unedited: Observations) -> "TrainedDetectors":
        """With what searching every token adds to a high unedited score, where that is not stored yet."""
        costs = {}
        for kind in filter(lambda kind: DETECTORS[kind].heat and f"search/{kind}" not in self.tensors, kinds):
            score = partial(DETECTORS[kind].score, self.tensors, self.summary)
            at_subject, anywhere = (
                score(own).quantile(_HIGH) for own in (unedited, unedited.without_subjects())
            )
            costs[f"search/{kind}"] = anywhere - at_subject
        return replace(self, tensors=self.tensors | costs)

    def score(self, kind: DetectorKind, seen: Observations) -> Tensor:
        """The subject is only a hint. Every other token counts too, less what searching them all adds."""
        score = partial(DETECTORS[kind].score, self.tensors, self.summary)
        if not DETECTORS[kind].heat:
            return score(seen)
        anywhere = score(seen.without_subjects()) - self._fitted("search", kind, 0)
        return anywhere.where(seen.site < 0, anywhere.maximum(score(seen)))

    def scored(self, kinds: Sequence[DetectorKind], seen: Observations) -> Scored:
        """One detector's score, or the mix of several."""
        parts = [weight * self.score(kind, seen) for kind, weight in self._mix(kinds).items()]
        return Scored(torch.stack(parts).sum(0), seen.length)

    def distribution(self, kinds: Sequence[DetectorKind], controls: Observations) -> ControlDistribution:
        mix = self._mix(kinds).items()
        margin = sum(weight * self._fitted("margin", kind, DETECTORS[kind].margin) for kind, weight in mix)
        return ControlDistribution(self.scored(kinds, controls), margin)

    @property
    def held_out(self) -> Observations:
        """Edited facts that it was not trained on."""
        return Observations.stored_in(Artifact(self.tensors, {}), HELD_OUT)

    def held_out_amid(self, controls: Observations) -> Observations:
        """Those, as they would look in the model whose controls these are."""
        measured = dict((edits := self.held_out).measured)
        for kind in measured.keys() & controls.measured.keys():
            if amid := DETECTORS[kind].amid:
                measured[kind] = amid(measured[kind], controls.measured[kind])
        return edits._replace(measured=measured)

    def recalls(self, caught: Tensor) -> tuple[float, dict[str, float]]:
        """From a flag for each held-out fact: the recall for the hardest editor, and for each."""
        own = {name: caught[self.tensors["editors"] == i] for i, name in enumerate(self.summary.rehearsed)}
        by_editor = {name: _at_least(flags) for name, flags in own.items() if len(flags)}
        return min(by_editor.values(), default=_at_least(caught)), by_editor

    def _fitted(self, what: str, kind: DetectorKind, otherwise: float) -> float:
        return float(self.tensors.get(f"{what}/{kind}", otherwise))

    def _mix(self, kinds: Sequence[DetectorKind]) -> dict[DetectorKind, float]:
        return {k: self._fitted("weight", k, DETECTORS[k].weight) if len(kinds) > 1 else 1 for k in kinds}


def _at_least(flags: Tensor) -> float:
    """The lower end of Wilson's interval for their share."""
    return float(binomtest(int(flags.sum()), len(flags)).proportion_ci(_CONFIDENCE, "wilson").low)
