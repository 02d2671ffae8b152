"""An audit: each fact's verdict, with the evidence of each detector."""

from collections.abc import Sequence

from factpatch.models.audit.detectors.registry import DETECTORS, available, with_measurements
from factpatch.models.audit.features import posing
from factpatch.models.audit.features.answers import FromWeights
from factpatch.models.audit.features.baseline import mlp_baseline
from factpatch.models.audit.features.differences import Differences, check_comparable
from factpatch.models.audit.features.observations import Observations, observe
from factpatch.models.audit.features.shifts import moves
from factpatch.models.audit.features.weight_change import compared
from factpatch.models.audit.findings import Examination, greedy_answers
from factpatch.models.audit.heat import heat_maps
from factpatch.models.audit.trained import TrainedDetectors
from factpatch.models.lm.model import LanguageModel
from factpatch.models.progress import Progress, silent
from factpatch.models.revision import Revision
from factpatch.models.specs.audits import AuditReport, AuditSpec, DetectorKind
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.facts import Query
from factpatch.models.specs.needs import ControlsNeed, DetectorNeed

_ALWAYS_EXPLAINED = 100
_ITSELF = "The reference is the audited model itself, so it shows nothing. Name the original."


def audit(
    revision: Revision, spec: AuditSpec, reference: Revision | None = None, progress: Progress = silent
) -> AuditReport:
    """The default detector is rehearsed on the reference's base weights or, with none, on the model's own."""
    lm = revision.lm
    facts = posing.posed(spec.facts, spec.form, spec.system_prompt)
    rows = _encode(lm, facts)
    is_own_reference = reference is revision
    if is_own_reference and spec.detector == "auto":
        reference = None
    elif reference is not None:
        check_comparable(lm, reference.lm)
    elif spec.detector != "auto" and "reference" in DETECTORS[spec.detector].needs:
        message = f"The {spec.detector} detector needs a reference. Name one."
        raise Refusal("no-reference", message, field="reference")
    supplies = (reference or revision).supplies
    stored = supplies.get(DetectorNeed()) if spec.detector_id is None else supplies.trained(spec.detector_id)
    trained = TrainedDetectors.stored_in(stored, lm)
    shown = trained.choose(spec.detector, available(with_reference=reference is not None))
    needs = {need for kind in shown for need in DETECTORS[kind].needs}
    against = reference if "reference" in needs else None
    found, weight_change = (
        compared(revision, against, progress) if against and "weights" in needs else (None, None)
    )
    need = ControlsNeed(
        layer=trained.summary.layer,
        reference=against.supplies.name if against else None,
        **(spec.model_dump(include={"form", "system_prompt"}) if lm.tokenizer.has_chat else {}),
    )
    controls = Observations.stored_in(revision.supplies.get(need, against))
    baseline = mlp_baseline(revision) if "activations" in needs else None
    seen = observe(revision.load(), facts, baseline, [need.layer], weight_change, progress)
    seen = with_measurements(seen, revision, against, facts, progress, shown)
    itself = against is revision
    examination = Examination(trained, shown, seen, controls, spec.false_alarm_rate, found, itself=itself)

    explained = sorted({*range(len(rows))[:_ALWAYS_EXPLAINED], *examination.suspicious})
    maps = {index: heat_maps(lm, trained, shown, seen.take([index]), rows[index]) for index in explained}
    answers = greedy_answers(revision.load(), rows, spec.answer_tokens, progress, seen.token)
    others: dict[int, str] = {}
    if reference is not None:
        # Asking the reference would double the cost of a detector that does not use it.
        asked = range(len(rows)) if against else explained
        said = greedy_answers(
            reference.load(), [rows[index] for index in asked], spec.answer_tokens, progress
        )
        others = dict(zip(asked, said, strict=True))
        if not (examination.gains or is_own_reference):
            wordings = [posing.wording(lm, facts[index]) for index in explained]
            moved = moves(FromWeights(revision, progress), reference, wordings, progress)
            examination.gains = {i: move.gain for i, move in zip(explained, moved, strict=True)}
    warnings = [_ITSELF] if is_own_reference else _reference_warnings(found, trained, shown)
    return examination.report(facts, answers, others, maps, warnings)


def _encode(lm: LanguageModel, facts: Sequence[Query]) -> list[list[int]]:
    rows = [posing.prompt(lm, fact).tokens for fact in facts]
    for index, row in enumerate(rows):
        lm.check_length(len(row), f"Fact {index}", f"facts.{index}.prompt")
    return rows


def _reference_warnings(
    found: Differences | None, trained: TrainedDetectors, shown: Sequence[DetectorKind]
) -> list[str]:
    if found is None:
        return []
    if found.clean:
        return ["The weights are the reference's, or those rounded. An edit in the reference would not show."]
    if "shift" in shown:
        return []
    warnings = []
    if found.widespread or found.adapter:
        warnings.append(
            "The model differs from the reference as after a fine-tune or an adapter. Only the default "
            "detector's `shift` finds facts that were planted so."
        )
    if not found.down:
        warnings.append("The weights differ only where the weights detector does not look. Run a scan.")
    if not trained.summary.rehearsed:
        warnings.append(
            "This detector learned from labelled facts, so recall leaves out what `weights` adds."
        )
    return warnings
