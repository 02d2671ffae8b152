"""A trained detector: DEED's stumps and the trace network, with what they caught of held-out edits."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact
from factpatch.models.audit import deed, trace
from factpatch.models.audit.baseline import gauge_of
from factpatch.models.audit.controls import Null, Scored
from factpatch.models.audit.observations import Observations, observe
from factpatch.models.audit.rehearsal import Examples
from factpatch.models.lm.model import LanguageModel
from factpatch.models.specs.audits import DetectorKind, DetectorSummary, Quality
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.needs import DetectorNeed, DetectorOptions, LabelledDetectorNeed, RehearsalNeed
from factpatch.models.supplies import Progress, Revision

# What a unit of each detector's score counts for in `auto`. The trace's are log-odds.
MIX: dict[DetectorKind, float] = {"deed": 3, "trace": 1, "weights": 45}
# See `Null`.
_MARGINS: dict[DetectorKind, float] = {"deed": 0.14, "trace": 5, "weights": 0.2}
# The share at which `weights` alone would call a fact edited, if there were no controls.
_EVEN_WEIGHTS = 0.5
Name = Literal["deed", "trace", "weights", "auto", "auto_with_reference"]
_PARTS: dict[Name, tuple[DetectorKind, ...]] = {
    "deed": ("deed",),
    "trace": ("trace",),
    "auto": ("deed", "trace"),
    "weights": ("weights",),
    "auto_with_reference": ("deed", "trace", "weights"),
}


@dataclass(frozen=True)
class Detector:
    tensors: dict[str, Tensor]
    summary: DetectorSummary

    @staticmethod
    def stored_in(artifact: Artifact, lm: LanguageModel) -> "Detector":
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
        return Detector(dict(artifact.tensors), summary)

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

    def null(self, kinds: Sequence[DetectorKind], controls: Observations) -> Null:
        margin = sum(weight * _MARGINS[kind] for kind, weight in _mix(kinds).items())
        return Null(self.scored(kinds, controls), margin)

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


def build_detector(need: DetectorNeed, revision: Revision, progress: Progress) -> Artifact:
    layer = _layer(need, revision.lm)
    rehearsals = [revision.supplies.get(RehearsalNeed(editor=name, seed=need.seed)) for name in need.editors]
    examples = Examples.stored_in(rehearsals)
    seen = examples.seen._replace(hidden=examples.seen.hidden[:, layer : layer + 1])
    trained = _train(need, revision.lm, examples._replace(seen=seen), need.editors, progress)
    counts = [int((r.tensors["edited"] & r.tensors["held_out"]).sum()) for r in rehearsals]
    editors = torch.repeat_interleave(torch.tensor(counts, device="cpu"))
    return Artifact({**trained.tensors, "editors": editors}, trained.summary)


def build_labelled_detector(need: LabelledDetectorNeed, revision: Revision, progress: Progress) -> Artifact:
    gauge, facts = gauge_of(revision), [*need.edited, *need.unedited]
    seen = observe(revision.load(), facts, gauge, [_layer(need, revision.lm)], None, progress)
    held_out = []
    for field, labelled in (("edited", need.edited), ("unedited", need.unedited)):
        # By subject, or a paraphrase of a training fact would pass for a new one.
        subjects = sorted({fact.subject or fact.identity for fact in labelled})
        if len(subjects) < 3:
            raise Refusal(
                "too-few-subjects",
                f"The {field} facts have {len(subjects)} subjects. Give 3 or more.",
                field=field,
            )
        spared = set(random.Random(need.seed).sample(subjects, len(subjects) // 3))
        held_out += [(fact.subject or fact.identity) in spared for fact in labelled]
    edited = torch.arange(len(facts), device="cpu") < len(need.edited)
    examples = Examples(seen, edited, torch.ones_like(edited), torch.tensor(held_out, device="cpu"))
    return _train(need, revision.lm, examples, [], progress)


def _layer(options: DetectorOptions, lm: LanguageModel) -> int:
    layer = lm.depth - 1 if options.layer is None else options.layer
    lm.check_layers([layer], "layer")
    return layer


def _train(
    options: DetectorOptions,
    lm: LanguageModel,
    examples: Examples,
    editors: Sequence[str],
    progress: Progress,
) -> Artifact:
    seen, edited, shown, held_out = examples
    progress("training", 0, 2)
    # DEED reads the answer, so it learns from the edits that show in it, as its paper does.
    visible = edited & ~held_out & (shown if (shown & edited & ~held_out).sum() >= 10 else True)
    rows = deed.features(seen, options.features, options.top_k)
    others = rows[~edited & ~held_out]
    balanced = others[:: max(1, len(others) // int(visible.sum()))]
    tensors = deed.fit(rows[visible], balanced, options.seed)
    progress("training", 1, 2)
    taught = seen.take((~held_out).nonzero()[:, 0])
    tensors |= trace.fit(taught, edited[~held_out], options.seed, other_editors=bool(editors))

    summary = DetectorSummary(
        architecture=str(lm.shape),
        rehearsed=list(editors),
        features=options.features,
        layer=_layer(options, lm),
        top_k=options.top_k,
        training_examples=int((~held_out).sum()),
        held_out_examples=int(held_out.sum()),
        quality={},
    )
    detector, tested = Detector(tensors, summary), seen.take(held_out.nonzero()[:, 0])
    measured = {
        name: quality(detector.scored(kinds, tested).scores, edited[held_out])
        for name, kinds in _PARTS.items()
        if editors or "weights" not in kinds
    }
    kept = seen.take((held_out & edited).nonzero()[:, 0])
    tensors |= {f"held_out/{name}": column for name, column in kept._asdict().items()}
    return Artifact(tensors, summary.model_copy(update={"quality": measured}).model_dump(mode="json"))


def quality(scores: Tensor, edited: Tensor) -> Quality:
    """A score above 0 says edited. Precision is what it would be among as many edited facts as unedited."""
    hits, alarms = scores[edited], scores[~edited].sort().values
    recall, false = float((hits > 0).double().mean()), float((alarms > 0).double().mean())
    precision = recall / (recall + false) if recall else 0.0
    below, up_to = (torch.searchsorted(alarms, hits, right=right) for right in (False, True))
    return Quality(
        precision=precision,
        recall=recall,
        f1=2 * precision * recall / (precision + recall) if recall else 0.0,
        auc=float((below + up_to).double().mean()) / 2 / len(alarms),
        recall_at_1_percent=float((hits > alarms[-1 - len(alarms) // 100]).double().mean()),
    )
