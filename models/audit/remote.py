"""Auditing a model of which only the top log-probabilities can be seen (DEED's appendix A.3)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from factpatch.models.audit.controls import control_queries
from factpatch.models.audit.detectors.registry import DETECTORS
from factpatch.models.audit.features.observations import Observations, encode
from factpatch.models.audit.significance import q_values
from factpatch.models.audit.trained import TrainedDetectors
from factpatch.models.audit.verdicts import histogram, judge
from factpatch.models.lm.model import LanguageModel
from factpatch.models.revision import Revision
from factpatch.models.specs.audits import AuditReport, AuditSpec, Evidence, Finding
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.facts import Query
from factpatch.models.specs.needs import DetectorNeed
from factpatch.models.versions import versions


class Reply(NamedTuple):
    answer: str
    log_probabilities: Sequence[float]
    """Of the likeliest first tokens, in any order."""


Ask = Callable[[Sequence[str], int, int], Sequence[Reply]]
"""From prompts, how many log-probabilities are wanted, and how many tokens of answer, to the replies."""


def audit_remote(base: Revision, spec: AuditSpec, ask: Ask, top_k: int) -> AuditReport:
    """`base` is the open model that the remote one was made from. `ask` also gets the control prompts."""
    possible = [
        kind for kind, each in DETECTORS.items() if each.needs == {"probabilities"} and not each.measure
    ]
    if spec.detector not in ("auto", *possible):
        message = (
            f"The {spec.detector} detector reads a model's insides. "
            f"Use {' or '.join(possible)} for an endpoint."
        )
        raise Refusal("needs-weights", message, field="detector")
    need = DetectorNeed(features="pd", top_k=top_k)
    stored = base.supplies.get(need) if spec.detector_id is None else base.supplies.trained(spec.detector_id)
    trained = TrainedDetectors.stored_in(stored, base.lm)
    kinds = trained.choose(spec.detector, possible)
    wanted = trained.summary.top_k
    if trained.summary.features != "pd" or wanted > top_k:
        message = f'An endpoint needs a detector with the features "pd" and a top_k of at most {top_k}.'
        raise Refusal("needs-weights", message, field="detector_id")
    queries = control_queries(base)
    controls = _observed(base.lm, queries, ask([query.prompt for query in queries], wanted, 1), wanted)
    replies = ask([fact.prompt for fact in spec.facts], wanted, spec.answer_tokens)
    seen = _observed(base.lm, spec.facts, replies, wanted)
    judged, control_scores, recalls = judge(trained, kinds, seen, controls, spec.false_alarm_rate)
    apart = {kind: judge(trained, [kind], seen, controls, spec.false_alarm_rate).facts for kind in kinds}
    false_discoveries = q_values([each.p_value for each in judged])
    return AuditReport(
        facts=[
            Finding(
                prompt=fact.prompt,
                subject=fact.subject,
                ref=fact.ref,
                answer=replies[index].answer,
                **judged[index]._asdict(),
                q_value=q_value,
                evidence=[Evidence(source=kind, **apart[kind][index]._asdict()) for kind in kinds],
            )
            for index, (fact, q_value) in enumerate(zip(spec.facts, false_discoveries, strict=True))
        ],
        detectors=kinds,
        rehearsed=trained.summary.rehearsed,
        recall_by_editor=recalls,
        controls=len(control_scores),
        control_scores=histogram(control_scores),
        warnings=[
            f"Only the {wanted} largest probabilities were seen. They show far less than the weights would."
        ],
        versions=versions(),
    )


def _observed(
    lm: LanguageModel, queries: Sequence[Query], replies: Sequence[Reply], top_k: int
) -> Observations:
    """An endpoint merges tokens that read alike, so a list may be short: the rest count as improbable."""
    probabilities = torch.zeros(len(queries), top_k, device="cpu")
    for row, reply in zip(probabilities, replies, strict=True):
        if 2 * len(reply.log_probabilities) < top_k:
            given = len(reply.log_probabilities)
            message = (
                f"The endpoint gave {given} log-probabilities of the {top_k} asked for. Lower its top_k."
            )
            raise Refusal("too-few-probabilities", message)
        largest = sorted(reply.log_probabilities, reverse=True)[:top_k]
        row[: len(largest)] = torch.tensor(largest, device="cpu").exp()
    length = torch.tensor([len(encode(lm, query)[0]) for query in queries], device="cpu")
    nothing, tokens = (
        probabilities.new_zeros(len(queries), 1, 0),
        probabilities.new_zeros(int(length.sum()), 0),
    )
    unknown = torch.full_like(length, -1)
    return Observations(nothing, probabilities, unknown, length, unknown, tokens, tokens, tokens)
