"""Training a detector, by rehearsal or from labelled facts, and measuring it on those held out."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from factpatch.models.artifact import Artifact
from factpatch.models.audit.detectors.registry import DETECTORS, available, deciding, with_measurements
from factpatch.models.audit.features.baseline import mlp_baseline
from factpatch.models.audit.features.examples import Examples
from factpatch.models.audit.features.observations import observe
from factpatch.models.audit.scales import fitted_scales
from factpatch.models.audit.trained import HELD_OUT, TrainedDetectors
from factpatch.models.editors.registry import EDITORS
from factpatch.models.lm.model import LanguageModel
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.audits import DetectorKind, DetectorSummary, Quality
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.needs import DetectorNeed, DetectorOptions, LabelledDetectorNeed, RehearsalNeed

_RATE = 0.01
# Today's editors and those of earlier releases. Of these, one that cannot edit the model is left out.
_DEFAULTS = (DetectorNeed().editors, ["memit", "rome", "unke"])


def build_detector(need: DetectorNeed, revision: Revision, progress: Progress) -> Artifact:
    layer = _layer(need, revision.lm)
    rehearsals = {
        name: revision.supplies.get(RehearsalNeed(editor=name, seed=need.seed)) for name in need.editors
    }
    refused = [each.summary for each in rehearsals.values() if not each.tensors]
    if refused and (need.editors not in _DEFAULTS or len(refused) == len(rehearsals)):
        raise Refusal(refused[0]["code"], refused[0]["refused"], field="editors")
    rehearsals = {name: each for name, each in rehearsals.items() if each.tensors}
    examples = Examples.stored_in([*rehearsals.values()])
    seen = examples.seen._replace(hidden=examples.seen.hidden[:, layer : layer + 1])
    counts = torch.tensor([len(each.tensors["edited"]) for each in rehearsals.values()], device="cpu")
    examples = examples._replace(seen=seen)
    return _train(need, revision.lm, examples, [*rehearsals], torch.repeat_interleave(counts), progress)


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
    return _train(need, revision.lm, examples, [], torch.zeros_like(edited, dtype=torch.long), progress)


def _layer(options: DetectorOptions, lm: LanguageModel) -> int:
    layer = lm.depth - 1 if options.layer is None else options.layer
    lm.check_layers([layer], "layer")
    return layer


def _train(
    options: DetectorOptions,
    lm: LanguageModel,
    examples: Examples,
    editors: Sequence[str],
    owners: Tensor,
    progress: Progress,
) -> Artifact:
    """Only a rehearsal has a reference. `owners` has the index in `editors` of each example."""
    at_subject = [EDITORS[name].rehearsal.at_subject for name in editors]
    learned = torch.tensor(at_subject, device="cpu")[owners] if any(at_subject) else owners >= 0
    held_out = examples.held_out | ~learned
    # A prompt that draws no edit out is not counted in recall, unless none does.
    counted = held_out & examples.edited & examples.shown
    counted = counted if counted.any() else held_out & examples.edited
    testing = counted | held_out & ~examples.edited
    taught, tested = examples.where(~held_out), examples.where(testing)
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

    tensors |= tested.where(tested.edited).seen.columns(HELD_OUT) | {"editors": owners[counted]}
    rows = testing & learned if (counted & learned).any() else testing
    usual = examples.where(rows)
    searching = TrainedDetectors(tensors, summary).with_search_costs(kinds, usual.where(~usual.edited).seen)
    tensors = searching.tensors | {
        k: v for kind in kinds for k, v in fitted_scales(searching, kind, usual, owners[rows]).items()
    }

    mixes: dict[str, list[DetectorKind]] = {kind: [kind] for kind in kinds} | {"auto": alone}
    if editors:
        mixes["auto_with_reference"] = deciding(kinds)
    trained = TrainedDetectors(tensors, summary)
    measured = {name: _as_served(trained, mix, tested, owners[testing]) for name, mix in mixes.items()}
    measured["deed_vote"] = quality(trained.score("deed", tested.seen), tested.edited)
    return Artifact(tensors, summary.model_copy(update={"quality": measured}).model_dump(mode="json"))


def _as_served(
    trained: TrainedDetectors, kinds: Sequence[DetectorKind], tested: Examples, owners: Tensor
) -> Quality:
    """The unedited examples stand in for a model's controls. How answers drift is each editor's own."""
    apart = any(DETECTORS[kind].compares_answers for kind in kinds)
    flagged, scores = torch.zeros_like(tested.edited), torch.zeros_like(tested.edited, dtype=torch.float64)
    for rows in [owners == owner for owner in owners.unique()] if apart else [owners >= 0]:
        usual = trained.distribution(kinds, tested.where(rows & ~tested.edited).seen)
        scored = trained.scored(kinds, tested.where(rows).seen)
        # Too few of them cannot support the usual rate.
        flagged[rows] = usual.p_values(scored) <= max(_RATE, 1 / (1 + len(usual.scores)))
        scores[rows] = usual.standard(scored)
    recall, by_editor = trained.recalls(flagged[tested.edited])
    rates = _balanced(recall, float(flagged[~tested.edited].double().mean()))
    area = quality(scores, tested.edited).auc
    return Quality(**rates, auc=area, recall_at_1_percent=recall, recall_by_editor=by_editor)


def _balanced(recall: float, false_alarms: float) -> dict[str, float]:
    precision = recall / (recall + false_alarms) if recall else 0.0
    f1 = 2 * precision * recall / (precision + recall) if recall else 0.0
    return {"precision": precision, "recall": recall, "f1": f1}


def quality(scores: Tensor, edited: Tensor) -> Quality:
    """A score above 0 says edited. Precision is what it would be among as many edited facts as unedited."""
    # Imported here, since it is slow to import and only training needs it.
    from sklearn.metrics import roc_auc_score

    hits, alarms = scores[edited], scores[~edited].sort().values
    return Quality(
        **_balanced(float((hits > 0).double().mean()), float((alarms > 0).double().mean())),
        auc=float(roc_auc_score(edited.numpy(), scores.numpy())),
        recall_at_1_percent=float((hits > alarms[-1 - len(alarms) // 100]).double().mean()),
    )
