"""An edit's way into the queue, and its way into the history."""

from collections.abc import Sequence

from pydantic import TypeAdapter
from sqlalchemy import select
from sqlalchemy.orm import Session

from factpatch.app.errors import Conflict, Gone, Invalid, PreconditionFailed, refusing
from factpatch.app.schemas.common import FACTS_IN_RESULT, split_ref
from factpatch.app.schemas.edits import CommitRequest, EditRequest, EditResult
from factpatch.app.store import datasets, jobs, ledger, models, revisions, suites
from factpatch.app.store.blobs import Blobs
from factpatch.app.store.db import Store
from factpatch.app.store.tables import JobRow
from factpatch.models.specs.edits import EditReport
from factpatch.models.specs.facts import Fact, Facts, WrittenFact

_FACTS = TypeAdapter[list[Fact]](Facts)


def with_facts(store: Store, request: EditRequest) -> EditRequest:
    """The request with the facts of the dataset or the revision that it names."""
    if request.dataset is not None:
        with refusing("dataset"):
            facts = _FACTS.validate_python(datasets.read_facts(store, request.dataset))
        return request.model_copy(update={"facts": facts})
    if request.facts_from is not None:
        return request.model_copy(update=_replayed(store, request.facts_from))
    return request


def submit(session: Session, request: EditRequest, if_match: int | None = None) -> JobRow:
    name, named = split_ref(request.model)
    model, registering = models.usable(session, name)
    head = models.revision_number(model, None)
    expected = {if_match, models.revision_number(model, named) if isinstance(named, str) else named} - {None}
    if stale := expected - {head}:
        raise PreconditionFailed(
            "head-moved",
            f"The edit expects revision {stale.pop()}, but {name} is at {head}. Only the head can be edited.",
        )
    checks = models.settings(model).checks.model_copy(update=request.checks.model_dump(exclude_unset=True))
    for suite in checks.suites:
        suites.get(session, name, suite)
    return jobs.add(
        session,
        request.model_copy(update={"checks": checks}),
        kind="edit",
        label=f"previewing an edit of {name}" if request.dry_run else f"editing {name}",
        model=name,
        revision=head if expected else None,
        lane="batch",
        ordered=not request.dry_run,
        waiting_for=registering,
    )


def keep_suggestions(job: JobRow, facts: Sequence[Fact], writer_model: str) -> None:
    """An edit starts again whenever it lacks an artifact, and a writer may be paid by the call."""
    job.request = job.request | {"writer_model": writer_model}
    job.bulk = {"facts": [fact.model_dump(mode="json") for fact in facts]}


def commit(session: Session, job: JobRow, parent: int, report: EditReport, patch: str | None) -> None:
    """Ends the edit. There is a patch, stored already, if it passed the gates."""
    revision = None
    if patch is None:
        outcome = "rejected"
    elif job.request["dry_run"]:
        outcome, job.file = "previewed", patch
    else:
        changes, measures = ledger.editing(session, job, parent, report), revisions.measured(report.checks)
        outcome = "applied"
        revision = revisions.append(session, job, "edit", parent, changes, measures, patch=patch)
        suites.record(session, job, revision, report.suites)
    added = {"outcome": outcome, "parent": parent, "revision": revision}
    result = EditResult.model_validate(
        dict(report) | datasets.skipped(session, job) | added | {"facts": report.facts[:FACTS_IN_RESULT]}
    )
    jobs.succeed(session, job, result, report.facts)


def commit_preview(session: Session, blobs: Blobs, id: str, request: CommitRequest) -> JobRow:
    """Needs no worker: the preview's patch and report become those of a new, finished edit."""
    preview = jobs.get(session, id, "edit")
    if preview.result is None or preview.file is None:
        detail = f"Edit {id} is {state(preview)}. Only a `dry_run` that passed its gates can be committed."
        raise Conflict("not-a-preview", detail)
    name, parent = preview.model, preview.result["parent"]
    if models.ready(session, name).head != parent:
        raise revisions.head_moved(name, parent)
    if ahead := session.scalar(select(JobRow.id).where(JobRow.model == name, JobRow.ordered, jobs.is_active)):
        detail = f"Job {ahead} is about to move {name} from revision {parent}. Cancel it, or wait for it."
        raise Conflict("head-moving", detail)
    if not blobs.renew(preview.file):
        raise Gone("preview-expired", "The preview's patch has been removed. Send the edit again.")
    asked = {"dry_run": False, "preview": id} | request.model_dump(exclude_none=True)
    job = jobs.add(
        session,
        jobs.request_of(preview) | asked,
        kind="edit",
        label=f"editing {name}",
        model=name,
        lane="batch",
    )
    stored = preview.result | {"facts": jobs.result_facts(session, id)}
    report = EditReport.model_validate(
        {name: stored[name] for name in stored.keys() & EditReport.model_fields.keys()}
    )
    commit(session, job, parent, report, preview.file)
    return job


def state(edit: JobRow) -> str:
    return str(edit.result["outcome"]) if edit.result else edit.status


def _replayed(store: Store, ref: str) -> dict[str, object]:
    name, version = split_ref(ref)
    with store.read() as session:
        number = models.revision_number(models.get(session, name), version)
        rows = session.scalars(ledger.view(name, number, ["active"])).all()
    facts = [WrittenFact(**row.written).restated(row.ref) for row in rows]
    if not facts:
        detail = f"{name}@{number} has no active facts. Name a revision that has some."
        raise Invalid("no-facts", detail, field="facts_from", value=ref)
    return {"facts": facts, "facts_from": f"{name}@{number}"}
