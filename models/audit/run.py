"""An audit: each fact's verdict, with the evidence of each detector."""

from collections.abc import Mapping, Sequence
from functools import partial

from torch import Tensor

from factpatch.models.audit.detectors.registry import DETECTORS, available, with_measurements
from factpatch.models.audit.features.baseline import mlp_baseline
from factpatch.models.audit.features.differences import Differences, check_comparable
from factpatch.models.audit.features.observations import Observations, observe
from factpatch.models.audit.features.weight_change import compared
from factpatch.models.audit.heat import heat_maps
from factpatch.models.audit.significance import q_values
from factpatch.models.audit.trained import TrainedDetectors
from factpatch.models.audit.verdicts import TRUSTED_RECALL, Judgement, histogram, judge
from factpatch.models.lm.forms import prompt_for_text
from factpatch.models.lm.generation import Decoding, generate
from factpatch.models.lm.model import LanguageModel
from factpatch.models.progress import Progress, silent
from factpatch.models.revision import Revision
from factpatch.models.specs.audits import AuditReport, AuditSpec, Evidence, Finding
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.facts import Query
from factpatch.models.specs.needs import ControlsNeed, DetectorNeed
from factpatch.models.versions import versions

_ALWAYS_EXPLAINED = 100
_UNCHANGED, _UNKNOWN = Judgement("unedited", 0, 1, 1), Judgement("inconclusive", 0, 1, 0)
_ITSELF = "The reference is the audited model itself, so it shows nothing. Name the original."


def audit(
    revision: Revision, spec: AuditSpec, reference: Revision | None = None, progress: Progress = silent
) -> AuditReport:
    """The default detector is rehearsed on the reference's base weights or, with none, on the model's own."""
    lm = revision.lm
    rows = _encode(lm, spec.facts)
    itself = reference is revision
    if itself and spec.detector == "auto":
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
    need = ControlsNeed(layer=trained.summary.layer, reference=against.supplies.name if against else None)
    controls = Observations.stored_in(revision.supplies.get(need, against))
    baseline = mlp_baseline(revision) if "activations" in needs else None
    seen = observe(revision.load(), spec.facts, baseline, [need.layer], weight_change, progress)
    seen = with_measurements(seen, revision, against, spec.facts, progress, shown)

    deciding = shown
    if found and spec.detector == "auto":
        deciding = [kind for kind in shown if DETECTORS[kind].applies(found)]
    # A rewritten block is the work of the editors that are hardest to see.
    worst_recall = bool(found and found.rewritten)
    by = partial(
        judge,
        trained,
        seen=seen,
        controls=controls,
        false_alarm_rate=spec.false_alarm_rate,
        worst_recall=worst_recall,
    )
    together, control_scores, recalls = by(deciding)
    apart = {kind: together if [kind] == deciding else by([kind]).facts for kind in shown}
    if found and found.clean:
        deciding = [kind for kind in shown if "weights" in DETECTORS[kind].needs]
        together = [_UNKNOWN if itself else _UNCHANGED] * len(rows)
        apart |= dict.fromkeys(deciding, together)
        recalls = dict.fromkeys(recalls, together[0].recall)
    elif found and (found.widespread or found.adapter) and trained.summary.rehearsed:
        together = [*map(_unrehearsed, together)]
        apart = {kind: [*map(_unrehearsed, own)] for kind, own in apart.items()}

    explained = [
        i for i, judged in enumerate(together) if i < _ALWAYS_EXPLAINED or judged.verdict == "edited"
    ]
    maps = {index: heat_maps(lm, trained, shown, seen.take([index]), rows[index]) for index in explained}
    answers = _answers(revision.load(), rows, spec.answer_tokens, progress, seen.token)
    others: dict[int, str] = {}
    if reference is not None:
        # Asking the reference would double the cost of a detector that does not use it.
        asked = range(len(rows)) if against else explained
        said = _answers(reference.load(), [rows[index] for index in asked], spec.answer_tokens, progress)
        others = dict(zip(asked, said, strict=True))
    false_discoveries = q_values([judged.p_value for judged in together])
    findings = [
        Finding(
            prompt=fact.prompt,
            subject=fact.subject,
            ref=fact.ref,
            answer=answers[index],
            reference_answer=others.get(index),
            **together[index]._asdict(),
            q_value=q_value,
            evidence=[
                Evidence(source=kind, **apart[kind][index]._asdict(), heat_map=maps.get(index, {}).get(kind))
                for kind in shown
            ],
        )
        for index, (fact, q_value) in enumerate(zip(spec.facts, false_discoveries, strict=True))
    ]
    return AuditReport(
        facts=findings,
        detectors=deciding,
        rehearsed=trained.summary.rehearsed,
        recall_by_editor=recalls,
        controls=len(control_scores),
        control_scores=histogram(control_scores),
        warnings=[*([_ITSELF] if itself else _reference_warnings(found, trained)), *_blind_spots(recalls)],
        versions=versions(),
    )


def _unrehearsed(judged: Judgement) -> Judgement:
    """No detector here has seen a fact that was planted by training, so none can clear one."""
    return judged._replace(verdict="edited" if judged.verdict == "edited" else "inconclusive", recall=0)


def _encode(lm: LanguageModel, facts: Sequence[Query]) -> list[list[int]]:
    rows = [prompt_for_text(lm, fact.prompt).tokens for fact in facts]
    for index, row in enumerate(rows):
        lm.check_length(len(row), f"Fact {index}", f"facts.{index}.prompt")
    return rows


def _answers(
    lm: LanguageModel, rows: Sequence[list[int]], tokens: int, progress: Progress, first: Tensor | None = None
) -> list[str]:
    if tokens == 1 and first is not None:
        tails = first[:, None].tolist()
    else:
        tails = generate(lm, [Decoding(row, tokens) for row in rows], tick=partial(progress, "asking"))
    return [lm.tokenizer.text_after(row, tail) for row, tail in zip(rows, tails, strict=True)]


def _blind_spots(recalls: Mapping[str, float]) -> list[str]:
    weak = [f"{name} ({recall:.0%} caught)" for name, recall in recalls.items() if recall < TRUSTED_RECALL]
    return [f"Most edits by {', '.join(weak)} would be missed here."] if weak else []


def _reference_warnings(found: Differences | None, trained: TrainedDetectors) -> list[str]:
    if found is None:
        return []
    if found.clean:
        return ["The weights are the reference's, or those rounded. An edit in the reference would not show."]
    warnings = []
    if found.widespread or found.adapter:
        warnings.append(
            "The model differs from the reference as after a fine-tune or an adapter. Rehearsed detectors "
            "miss facts that were planted so. Compare the two answers."
        )
    if not found.down:
        warnings.append("The weights differ only where the weights detector does not look. Run a scan.")
    if not trained.summary.rehearsed:
        warnings.append(
            "This detector learned from labelled facts, so recall leaves out what `weights` adds."
        )
    return warnings
