"""An audit: each fact's score, its p-value among control facts, and how far the verdict can be trusted."""

from collections.abc import Sequence
from functools import partial

from factpatch.models.audit import deed
from factpatch.models.audit.controls import p_values
from factpatch.models.audit.features import Observations, observe
from factpatch.models.lm.forms import asking
from factpatch.models.lm.generation import Job, generate
from factpatch.models.lm.model import LanguageModel
from factpatch.models.specs.audits import AuditReport, AuditSpec, Evidence, Finding, Verdict
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.facts import Query
from factpatch.models.specs.needs import ControlsNeed, DetectorNeed
from factpatch.models.supplies import Progress, Revision, silent
from factpatch.models.versions import versions

TRUSTED_RECALL = 0.5


def audit(
    revision: Revision, spec: AuditSpec, reference: Revision | None = None, progress: Progress = silent
) -> AuditReport:
    """The detector is rehearsed on the reference's base weights or, with none, on the audited model's."""
    rows = _encode(revision.lm, spec.facts)
    teacher = reference or revision
    if teacher.lm.shape != revision.lm.shape:
        raise Refusal(
            "wrong-reference",
            f"The reference is {teacher.lm.shape}, and the audited model {revision.lm.shape}. "
            'Name a reference of the same architecture and size, or "none".',
            field="reference",
        )
    detector = teacher.supplies.get(DetectorNeed(features=spec.features)).tensors
    controls = Observations(**revision.supplies.get(ControlsNeed()).tensors)

    lm = revision.load()
    seen = observe(lm, [fact.prompt for fact in spec.facts], progress)
    scores, null = (deed.score(detector, deed.features(o, spec.features)) for o in (seen, controls))
    chances = p_values(scores, seen, null, controls).tolist()
    recall = float((detector["held_out_p"] <= spec.false_alarm_rate).double().mean())
    answers = [[token] for token in seen.token.tolist()]
    if spec.answer_tokens > 1:
        jobs = [Job(row, spec.answer_tokens) for row in rows]
        answers = generate(lm, jobs, tick=partial(progress, "asking"))

    findings = []
    for fact, row, answer, score, p in zip(spec.facts, rows, answers, scores.tolist(), chances, strict=True):
        said = verdict(p, recall, spec.false_alarm_rate)
        findings.append(
            Finding(
                **dict(fact),
                answer=lm.tokenizer.text_after(row, answer),
                verdict=said,
                p_value=p,
                recall=recall,
                evidence=[Evidence(source="deed", verdict=said, score=score, p_value=p, recall=recall)],
            )
        )
    return AuditReport(facts=findings, controls=len(null), versions=versions())


def verdict(p_value: float, recall: float, false_alarm_rate: float) -> Verdict:
    """A detector that misses most edits cannot clear a fact."""
    if p_value <= false_alarm_rate:
        return "edited"
    return "unedited" if recall >= TRUSTED_RECALL else "inconclusive"


def _encode(lm: LanguageModel, facts: Sequence[Query]) -> list[list[int]]:
    rows = [asking(lm, fact.prompt).tokens for fact in facts]
    for index, row in enumerate(rows):
        lm.check_length(len(row), f"Fact {index}", f"facts.{index}.prompt")
    return rows
