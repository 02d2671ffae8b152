"""Training a detector, by rehearsal or from labelled facts, and measuring it on those held out."""

import random
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact
from factpatch.models.audit.detectors import deed, trace
from factpatch.models.audit.features.baseline import mlp_baseline
from factpatch.models.audit.features.observations import observe
from factpatch.models.audit.rehearsal import Examples
from factpatch.models.audit.trained import TrainedDetectors
from factpatch.models.lm.model import LanguageModel
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.audits import DetectorKind, DetectorSummary, Quality
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.needs import DetectorNeed, DetectorOptions, LabelledDetectorNeed, RehearsalNeed

Name = Literal["deed", "trace", "weights", "auto", "auto_with_reference"]
_PARTS: dict[Name, tuple[DetectorKind, ...]] = {
    "deed": ("deed",),
    "trace": ("trace",),
    "auto": ("deed", "trace"),
    "weights": ("weights",),
    "auto_with_reference": ("deed", "trace", "weights"),
}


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
    mlps, facts = mlp_baseline(revision), [*need.edited, *need.unedited]
    seen = observe(revision.load(), facts, mlps, [_layer(need, revision.lm)], None, progress)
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
    detector, tested = TrainedDetectors(tensors, summary), seen.take(held_out.nonzero()[:, 0])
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
