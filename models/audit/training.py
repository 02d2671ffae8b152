"""Training a detector, by rehearsal or from labelled facts, and measuring it on those held out."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact
from factpatch.models.audit.detectors.registry import DETECTORS, available, with_measurements
from factpatch.models.audit.features.baseline import mlp_baseline
from factpatch.models.audit.features.examples import Examples
from factpatch.models.audit.features.observations import observe
from factpatch.models.audit.trained import HELD_OUT, TrainedDetectors
from factpatch.models.lm.model import LanguageModel
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.audits import DetectorKind, DetectorSummary, Quality
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.needs import DetectorNeed, DetectorOptions, LabelledDetectorNeed, RehearsalNeed


def build_detector(need: DetectorNeed, revision: Revision, progress: Progress) -> Artifact:
    layer = _layer(need, revision.lm)
    names = need.editors
    if names == DetectorNeed().editors:
        names = [name for name in names if name not in dict(revision.lm.architecture.refused)]
    rehearsals = [revision.supplies.get(RehearsalNeed(editor=name, seed=need.seed)) for name in names]
    examples = Examples.stored_in(rehearsals)
    seen = examples.seen._replace(hidden=examples.seen.hidden[:, layer : layer + 1])
    trained = _train(need, revision.lm, examples._replace(seen=seen), names, progress)
    counts = [int((r.tensors["edited"] & r.tensors["held_out"]).sum()) for r in rehearsals]
    editors = torch.repeat_interleave(torch.tensor(counts, device="cpu"))
    return Artifact({**trained.tensors, "editors": editors}, trained.summary)


def build_labelled_detector(need: LabelledDetectorNeed, revision: Revision, progress: Progress) -> Artifact:
    baseline, facts = mlp_baseline(revision), [*need.edited, *need.unedited]
    seen = observe(revision.load(), facts, baseline, [_layer(need, revision.lm)], None, progress)
    seen = with_measurements(seen, revision, None, facts, progress)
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
    """Only a rehearsal, which `editors` names, has a reference."""
    taught, tested = examples.where(~examples.held_out), examples.where(examples.held_out)
    summary = DetectorSummary(
        architecture=str(lm.shape),
        rehearsed=list(editors),
        features=options.features,
        layer=_layer(options, lm),
        top_k=options.top_k,
        training_examples=len(taught.edited),
        held_out_examples=len(tested.edited),
        quality={},
    )
    alone, kinds = available(with_reference=False), available(with_reference=bool(editors))
    fits = [fit for kind in kinds if (fit := DETECTORS[kind].fit)]
    tensors: dict[str, Tensor] = {}
    for done, fit in enumerate(fits):
        progress("training", done, len(fits))
        tensors |= fit(taught, summary, options.seed)

    mixes: dict[str, list[DetectorKind]] = {kind: [kind] for kind in alone} | {"auto": alone}
    if editors:
        mixes |= {kind: [kind] for kind in kinds} | {"auto_with_reference": kinds}
    trained = TrainedDetectors(tensors, summary)
    measured = {
        name: quality(trained.scored(mix, tested.seen).scores, tested.edited) for name, mix in mixes.items()
    }
    return Artifact(
        tensors | tested.where(tested.edited).seen.columns(HELD_OUT),
        summary.model_copy(update={"quality": measured}).model_dump(mode="json"),
    )


def quality(scores: Tensor, edited: Tensor) -> Quality:
    """A score above 0 says edited. Precision is what it would be among as many edited facts as unedited."""
    # Imported here, since it is slow to import and only training needs it.
    from sklearn.metrics import roc_auc_score

    hits, alarms = scores[edited], scores[~edited].sort().values
    recall, false = float((hits > 0).double().mean()), float((alarms > 0).double().mean())
    precision = recall / (recall + false) if recall else 0.0
    return Quality(
        precision=precision,
        recall=recall,
        f1=2 * precision * recall / (precision + recall) if recall else 0.0,
        auc=float(roc_auc_score(edited.numpy(), scores.numpy())),
        recall_at_1_percent=float((hits > alarms[-1 - len(alarms) // 100]).double().mean()),
    )
