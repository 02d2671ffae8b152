"""Fills the templates. They escape every value."""

from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from sqlalchemy.orm import Session

from factpatch.app.errors import Conflict
from factpatch.app.reports import sentences
from factpatch.app.schemas.audits import AuditResult, FactVerdict
from factpatch.app.schemas.common import split_ref
from factpatch.app.schemas.jobs import JobKind
from factpatch.app.schemas.scans import ScanResult
from factpatch.app.store import jobs, lineage
from factpatch.app.store.lineage import Weights
from factpatch.app.store.tables import JobRow
from factpatch.models.specs.scans import Candidate
from factpatch.models.specs.visible import visible

POLICY = "default-src 'none'; style-src 'unsafe-inline'"
MOST_IN_DETAIL = 200


def _visible(value: object) -> object:
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_templates = Environment(
    loader=PackageLoader("factpatch.app.reports", "."),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_visible,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class Party:
    role: str
    weights: Weights
    digest: str


def of_audit(session: Session, id: str) -> str:
    job = _finished(session, id, "audit")
    result = AuditResult.model_validate(job.result)
    facts = list(enumerate(map(FactVerdict.model_validate, jobs.result_facts(session, id)), 1))
    ranked = sorted(facts, key=lambda pair: (pair[1].verdict != "edited", pair[1].p_value, -pair[1].score))
    summary = sentences.on_audit(result, job.request["false_alarm_rate"])
    parts = {
        "facts": facts,
        "detailed": ranked[:MOST_IN_DETAIL],
        "summary": summary,
        "say": sentences.on_fact,
        "say_vote": sentences.on_vote,
    }
    return _render(session, job, result=result, **parts)


def of_scan(session: Session, id: str) -> str:
    job = _finished(session, id, "scan")
    candidates = [Candidate.model_validate(row) for row in jobs.result_facts(session, id)]
    return _render(session, job, result=ScanResult.model_validate(job.result), candidates=candidates)


def _finished(session: Session, id: str, kind: JobKind) -> JobRow:
    job = jobs.get(session, id, kind)
    if job.result is None:
        raise Conflict("no-result", f"The {kind} has no result: its status is {job.status}.")
    return job


def _render(session: Session, job: JobRow, **parts: Any) -> str:
    # What answered at an endpoint has no digest, so only the model that it was made from is named.
    role = "Its open base" if job.request.get("endpoint") else "Model"
    refs = {role: f"{job.model}@{job.revision}", "Reference": job.request["reference"]}
    named = {role: lineage.weights(session, *split_ref(ref)) for role, ref in refs.items() if ref}
    parties = [Party(role, w, lineage.row(session, w.model, w.revision).digest) for role, w in named.items()]
    template = _templates.get_template(f"{job.kind}.html")
    return template.render(job=job, parties=parties, policy=POLICY, **parts)
