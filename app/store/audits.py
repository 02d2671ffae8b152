"""An audit's way into the queue, and its stored verdicts."""

from collections.abc import Sequence
from typing import get_args

from sqlalchemy.orm import Session

from factpatch.app.schemas.audits import AuditRequest, AuditResult, FactVerdict
from factpatch.app.schemas.common import FACTS_IN_RESULT, NO_REFERENCE, split_ref
from factpatch.app.store import jobs, models
from factpatch.app.store.tables import JobRow
from factpatch.models.specs.audits import AuditReport, Verdict

MOST_INTERACTIVE_FACTS = 20


def submit(session: Session, request: AuditRequest) -> JobRow:
    """Pins the revision and the reference, so that later edits do not change the question."""
    name, named = split_ref(request.model)
    model, registering = models.usable(session, name)
    revision = models.revision_number(model, named)
    reference = _reference(session, request.reference or (f"{name}@0" if revision else NO_REFERENCE))
    return jobs.add(
        session,
        request.model_copy(update={"reference": reference}),
        kind="audit",
        label=f"auditing {name}@{revision}",
        model=name,
        revision=revision,
        lane="interactive" if len(request.facts) <= MOST_INTERACTIVE_FACTS else "batch",
        waiting_for=registering,
    )


def commit(session: Session, job: JobRow, report: AuditReport, facts: Sequence[FactVerdict]) -> None:
    added = {
        "revision": job.revision,
        "reference": job.request["reference"],
        "counts": {verdict: sum(fact.verdict == verdict for fact in facts) for verdict in get_args(Verdict)},
        "facts": facts[:FACTS_IN_RESULT],
    }
    jobs.succeed(session, job, AuditResult.model_validate(dict(report) | added), facts)


def _reference(session: Session, ref: str) -> str | None:
    if ref == NO_REFERENCE:
        return None
    name, revision = models.resolve(session, ref)
    return f"{name}@{revision}"
