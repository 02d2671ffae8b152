"""An audit's way into the queue, and its stored verdicts."""

from collections.abc import Sequence
from typing import get_args

from sqlalchemy.orm import Session

from factpatch.app.errors import Invalid
from factpatch.app.schemas.audits import AuditRequest, AuditResult, Examined, FactVerdict
from factpatch.app.schemas.common import FACTS_IN_RESULT, NO_REFERENCE, split_ref
from factpatch.app.store import datasets, jobs, models
from factpatch.app.store.db import Store
from factpatch.app.store.tables import JobRow
from factpatch.models.specs.audits import DETECTOR_NEEDS, AuditReport, Verdict

MOST_INTERACTIVE_FACTS = 20


def with_facts(store: Store, request: AuditRequest) -> AuditRequest:
    if request.dataset is None:
        return request
    return request.model_copy(update={"facts": datasets.read_queries(store, request.dataset)})


def submit(session: Session, request: AuditRequest) -> JobRow:
    """Pins the revision and the reference, so that later edits do not change the question."""
    name, named = split_ref(request.model)
    model, registering = models.usable(session, name)
    revision = models.revision_number(model, named)
    remote = request.endpoint is not None
    # An endpoint was made from the model, so even a base has a reference.
    reference = pin_reference(session, request.reference or (f"{name}@0" if remote else None), name, revision)
    if "reference" in DETECTOR_NEEDS.get(request.detector, ()) and reference is None:
        raise needs_reference(f"The `{request.detector}` detector")
    if request.detector_id is not None:
        jobs.get(session, request.detector_id, "detector")
    return jobs.add(
        session,
        request.model_copy(update={"reference": reference}),
        kind="audit",
        label=f"auditing {name}@{revision}",
        model=name,
        revision=revision,
        lane="interactive" if len(request.facts or []) <= MOST_INTERACTIVE_FACTS and not remote else "batch",
        waiting_for=registering,
    )


def commit(
    session: Session, job: JobRow, report: AuditReport, facts: Sequence[FactVerdict], files: Examined
) -> None:
    added = {
        "files": files,
        "revision": job.revision,
        "reference": job.request["reference"],
        "counts": {verdict: sum(fact.verdict == verdict for fact in facts) for verdict in get_args(Verdict)},
        "facts": facts[:FACTS_IN_RESULT],
    }
    jobs.succeed(
        session, job, AuditResult.model_validate(dict(report) | datasets.skipped(session, job) | added), facts
    )


def pin_reference(session: Session, ref: str | None, model: str, revision: int) -> str | None:
    """By default, the base of an edited revision."""
    if ref == NO_REFERENCE or (ref is None and revision == 0):
        return None
    name, number = models.resolve(session, ref or f"{model}@0")
    return f"{name}@{number}"


def needs_reference(what: str) -> Invalid:
    detail = f"{what} compares two models. Register the original, and give its name as `reference`."
    return Invalid("no-reference", detail, field="reference")
