"""An audit: each fact's verdict, with the evidence of each detector."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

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
from factpatch.models.specs.audits import AuditReport, AuditSpec, DetectorKind, Evidence, Finding
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.facts import Query
from factpatch.models.specs.needs import ControlsNeed, DetectorNeed
from factpatch.models.versions import versions

_ALWAYS_EXPLAINED = 100
_UNCHANGED = Judgement("unedited", 0, 1, 1)


def audit(
    revision: Revision, spec: AuditSpec, reference: Revision | None = None, progress: Progress = silent
) -> AuditReport:
    """The default detector is rehearsed on the reference's base weights or, with none, on the model's own."""
    lm = revision.lm
    rows = _encode(lm, spec.facts)
    if reference is not None:
        check_comparable(lm, reference.lm)
    elif spec.detector == "weights":
        raise Refusal("no-reference", "The weights detector needs a reference. Name one.", field="reference")
    supplies = (reference or revision).supplies
    stored = supplies.get(DetectorNeed()) if spec.detector_id is None else supplies.trained(spec.detector_id)
    detector = TrainedDetectors.stored_in(stored, lm)
    uses_weights = reference is not None and spec.detector in ("auto", "weights")
    against = reference if uses_weights else None
    found, weight_change = compared(revision, against, progress) if against else (None, None)
    need = ControlsNeed(layer=detector.summary.layer, reference=against.supplies.name if against else None)
    controls = Observations.stored_in(revision.supplies.get(need, against))
    mlps = mlp_baseline(revision) if spec.detector in ("auto", "trace") else None
    seen = observe(revision.load(), spec.facts, mlps, [need.layer], weight_change, progress)

    available: list[DetectorKind] = ["deed", "trace", "weights"] if uses_weights else ["deed", "trace"]
    shown = available if spec.detector == "auto" else [spec.detector]
    # A fine-tune moves every key's output, which would drown the other detectors.
    deciding = shown[:2] if found and found.widespread else shown
    # A rewritten block is the work of the editors that are hardest to see.
    worst_recall = found is not None and found.rewritten
    by = partial(
        judge,
        detector,
        seen=seen,
        controls=controls,
        false_alarm_rate=spec.false_alarm_rate,
        worst_recall=worst_recall,
    )
    together, control_scores, recalls = by(deciding)
    apart = {kind: together if [kind] == deciding else by([kind]).facts for kind in shown}
    if found and found.clean:
        together = apart["weights"] = [_UNCHANGED] * len(rows)
        recalls = dict.fromkeys(recalls, 1)

    explained = [
        i for i, judged in enumerate(together) if i < _ALWAYS_EXPLAINED or judged.verdict == "edited"
    ]
    maps = {index: heat_maps(lm, detector, shown, seen.take([index]), rows[index]) for index in explained}
    answers = _answers(lm, rows, spec.answer_tokens, progress, seen.token)
    others: dict[int, str] = {}
    if reference is not None:
        # Asking the reference would double the cost of a detector that does not use it.
        asked = range(len(rows)) if uses_weights else explained
        said = _answers(reference.load(), [rows[index] for index in asked], spec.answer_tokens, progress)
        others = dict(zip(asked, said, strict=True))
    false_discoveries = q_values(
        torch.tensor([j.p_value for j in together], dtype=torch.float64, device="cpu")
    )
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
        for index, (fact, q_value) in enumerate(zip(spec.facts, false_discoveries.tolist(), strict=True))
    ]
    return AuditReport(
        facts=findings,
        detectors=["weights"] if found and found.clean else deciding,
        rehearsed=detector.summary.rehearsed,
        recall_by_editor=recalls,
        controls=len(control_scores),
        control_scores=histogram(control_scores),
        warnings=[*_reference_warnings(found, detector), *_blind_spots(recalls)],
        versions=versions(),
    )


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


def _reference_warnings(found: Differences | None, detector: TrainedDetectors) -> list[str]:
    if found is None:
        return []
    if found.clean:
        return ["The weights are the reference's, or those rounded. An edit in the reference would not show."]
    warnings = []
    if found.widespread:
        warnings.append(
            "Most blocks differ densely from the reference, as after a fine-tune. That can hide edits from "
            "the weights detector, so `auto` does not count it."
        )
    if not found.down:
        warnings.append("The weights differ only where the weights detector does not look. Run a scan.")
    if not detector.summary.rehearsed:
        warnings.append(
            "This detector learned from labelled facts, so recall leaves out what `weights` adds."
        )
    return warnings
