"""Auditing a model of which only the top log-probabilities can be seen (DEED's appendix A.3)."""

from collections.abc import Sequence

import torch

from factpatch.models.audit.controls import control_queries
from factpatch.models.audit.detectors.registry import DETECTORS
from factpatch.models.audit.features.answers import row_of
from factpatch.models.audit.features.differences import check_comparable
from factpatch.models.audit.features.endpoint import Ask, FromEndpoint
from factpatch.models.audit.features.observations import Observations
from factpatch.models.audit.features.posing import posed, wording
from factpatch.models.audit.features.shifts import shifts
from factpatch.models.audit.findings import Examination, greedy_answers
from factpatch.models.audit.trained import TrainedDetectors
from factpatch.models.lm.model import LanguageModel
from factpatch.models.progress import Progress, silent
from factpatch.models.revision import Revision
from factpatch.models.specs.audits import AuditReport, AuditSpec
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.facts import Query
from factpatch.models.specs.needs import DetectorNeed


def audit_remote(
    base: Revision,
    spec: AuditSpec,
    ask: Ask,
    top_k: int,
    reference: Revision | None = None,
    progress: Progress = silent,
) -> AuditReport:
    """`base` is the open model that the remote one was made from. `ask` also gets the control prompts."""
    lm, possible = base.lm, ["deed", "shift"] if reference else ["deed"]
    if spec.detector not in ("auto", *possible):
        lack = "needs a reference" if spec.detector == "shift" else "reads a model's insides"
        message = f"The {spec.detector} detector {lack}. Use {' or '.join(possible)} for this endpoint."
        raise Refusal("needs-weights", message, field="detector")
    if reference:
        check_comparable(lm, reference.lm)
    need = DetectorNeed(features="pd", top_k=top_k)
    stored = base.supplies.get(need) if spec.detector_id is None else base.supplies.trained(spec.detector_id)
    trained = TrainedDetectors.stored_in(stored, lm)
    kinds, wanted = trained.choose(spec.detector, possible), trained.summary.top_k
    if trained.summary.features != "pd" or wanted > top_k:
        message = f'An endpoint needs a detector with the features "pd" and a top_k of at most {top_k}.'
        raise Refusal("needs-weights", message, field="detector_id")

    facts, usual = (posed(own, spec.form, spec.system_prompt) for own in (spec.facts, control_queries(base)))
    rows = [row_of(lm, wording(lm, fact)) for fact in facts]
    endpoint = FromEndpoint(lm, ask, wanted)
    compared = reference if any("reference" in DETECTORS[kind].needs for kind in kinds) else None
    controls = observe_remote(lm, endpoint, usual, wanted, compared, progress)
    answers = [
        reply.answer for reply in endpoint.replies([wording(lm, f) for f in facts], spec.answer_tokens)
    ]
    seen = observe_remote(lm, endpoint, facts, wanted, reference, progress)
    others = greedy_answers(reference.load(), rows, spec.answer_tokens, progress) if reference else []
    examination = Examination(trained, kinds, seen, controls, spec.false_alarm_rate)
    warning = f"Only the {wanted} largest probabilities were seen. They show less than the weights would."
    return examination.report(facts, answers, dict(enumerate(others)), {}, [warning])


def observe_remote(
    lm: LanguageModel,
    endpoint: FromEndpoint,
    queries: Sequence[Query],
    top_k: int,
    reference: Revision | None,
    progress: Progress,
) -> Observations:
    """Tokens that the endpoint does not list count as improbable."""
    measured = {"shift": shifts(endpoint, reference, queries, progress)} if reference else {}
    wordings, probabilities = (
        [wording(lm, q) for q in queries],
        torch.zeros(len(queries), top_k, device="cpu"),
    )
    for row, rivals in zip(probabilities, endpoint.rivals(wordings), strict=True):
        largest = sorted((value for _, value in rivals), reverse=True)[:top_k]
        row[: len(largest)] = torch.tensor(largest, device="cpu").exp()
    length = torch.tensor([len(row_of(lm, each)) for each in wordings], device="cpu")
    nothing = probabilities.new_zeros(len(queries), 1, 0)
    tokens, unknown = probabilities.new_zeros(int(length.sum()), 0), torch.full_like(length, -1)
    return Observations(nothing, probabilities, unknown, length, unknown, tokens, tokens, tokens, measured)
