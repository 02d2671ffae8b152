"""An audit: each fact's verdict, with the evidence of each detector."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from factpatch.models.audit import trace
from factpatch.models.audit.baseline import gauge_of
from factpatch.models.audit.controls import q_values
from factpatch.models.audit.detector import Detector
from factpatch.models.audit.differences import Differences, check_comparable
from factpatch.models.audit.observations import Observations, observe
from factpatch.models.audit.verdicts import Judgement, histogram, judge
from factpatch.models.audit.weights import compared
from factpatch.models.lm.forms import asking
from factpatch.models.lm.generation import Job, generate
from factpatch.models.lm.model import LanguageModel
from factpatch.models.specs.audits import AuditReport, AuditSpec, DetectorKind, Evidence, Finding, HeatMap
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.facts import Query
from factpatch.models.specs.needs import ControlsNeed, DetectorNeed
from factpatch.models.supplies import Progress, Revision, silent
from factpatch.models.versions import versions

_ALWAYS_MAPPED = 100
_MAPPED_TOKENS = 64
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
    detector, gauge = Detector.stored_in(stored, lm), gauge_of(revision)
    uses_weights = reference is not None and spec.detector in ("auto", "weights")
    against = reference if uses_weights else None
    found, lens = compared(revision, against, progress) if against else (None, None)
    need = ControlsNeed(layer=detector.summary.layer, reference=against.supplies.name if against else None)
    controls = Observations.stored_in(revision.supplies.get(need, against))
    seen = observe(revision.load(), spec.facts, gauge, [need.layer], lens, progress)

    available: list[DetectorKind] = ["deed", "trace", "weights"] if uses_weights else ["deed", "trace"]
    shown = available if spec.detector == "auto" else [spec.detector]
    # A fine-tune moves every key's output, which would drown the other detectors.
    deciding = shown[:2] if found and found.widespread else shown
    by = partial(judge, detector, seen=seen, controls=controls, false_alarm_rate=spec.false_alarm_rate)
    apart = {kind: by([kind])[0] for kind in shown}
    together, control_scores = by(deciding)
    if found and found.clean:
        together = apart["weights"] = [_UNCHANGED] * len(rows)

    heat = {"trace": trace.grid(detector.tensors, seen).sigmoid(), "weights": seen.change}
    suspects, starts = seen.suspects, seen.starts.tolist()
    answers = _answers(lm, rows, spec.answer_tokens, progress, seen.token)
    others = (
        _answers(reference.load(), rows, spec.answer_tokens, progress) if reference else [None] * len(rows)
    )
    false_discoveries = q_values(
        torch.tensor([j.p_value for j in together], dtype=torch.float64, device="cpu")
    )
    findings = []
    for index, (fact, row) in enumerate(zip(spec.facts, rows, strict=True)):
        own = slice(starts[index], starts[index] + len(row))
        mapped = index < _ALWAYS_MAPPED or together[index].verdict == "edited"
        maps = {
            kind: _heat_map(lm, row, heat[kind][own], suspects[own])
            for kind in heat
            if mapped and kind in shown
        }
        findings.append(
            Finding(
                prompt=fact.prompt,
                subject=fact.subject,
                ref=fact.ref,
                answer=answers[index],
                reference_answer=others[index],
                **together[index]._asdict(),
                q_value=float(false_discoveries[index]),
                evidence=[
                    Evidence(source=kind, **apart[kind][index]._asdict(), heat_map=maps.get(kind))
                    for kind in shown
                ],
            )
        )
    return AuditReport(
        facts=findings,
        detectors=["weights"] if found and found.clean else deciding,
        rehearsed=detector.summary.rehearsed,
        controls=len(control_scores),
        control_scores=histogram(control_scores),
        warnings=_warnings(found, detector),
        versions=versions(),
    )


def _encode(lm: LanguageModel, facts: Sequence[Query]) -> list[list[int]]:
    rows = [asking(lm, fact.prompt).tokens for fact in facts]
    for index, row in enumerate(rows):
        lm.check_length(len(row), f"Fact {index}", f"facts.{index}.prompt")
    return rows


def _answers(
    lm: LanguageModel, rows: Sequence[list[int]], tokens: int, progress: Progress, first: Tensor | None = None
) -> Sequence[str | None]:
    if tokens == 1 and first is not None:
        tails = first[:, None].tolist()
    else:
        tails = generate(lm, [Job(row, tokens) for row in rows], tick=partial(progress, "asking"))
    return [lm.tokenizer.text_after(row, tail) for row, tail in zip(rows, tails, strict=True)]


def _heat_map(lm: LanguageModel, row: list[int], heat: Tensor, suspects: Tensor) -> HeatMap | None:
    """None where there is nothing to show. Position 0 is like no other, and is left blank."""
    heat = torch.cat([heat[:1] * (len(row) == 1), heat[1:]])
    if not heat.any():
        return None
    token = int(heat.sum(1).where(suspects, -1).argmax())
    start = max(0, min(token - _MAPPED_TOKENS // 2, len(row) - _MAPPED_TOKENS))
    shown = range(start, min(len(row), start + _MAPPED_TOKENS))
    return HeatMap(
        tokens=[lm.tokenizer.piece(row[:at], row[at]) for at in shown],
        layers=list(range(lm.depth)),
        scores=heat[shown.start : shown.stop].double().round(decimals=3).tolist(),
        token=token - start,
        layer=int(heat[token].argmax()),
    )


def _warnings(found: Differences | None, detector: Detector) -> list[str]:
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
