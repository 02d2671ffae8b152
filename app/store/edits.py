"""An edit's way into the queue, and its way into the history."""

from sqlalchemy.orm import Session

from factpatch.app.errors import PreconditionFailed
from factpatch.app.schemas.common import FACTS_IN_RESULT, split_ref
from factpatch.app.schemas.edits import EditRequest, EditResult
from factpatch.app.store import jobs, ledger, models, revisions
from factpatch.app.store.tables import JobRow
from factpatch.models.specs.edits import EditReport


def submit(session: Session, request: EditRequest, if_match: int | None = None) -> JobRow:
    name, named = split_ref(request.model)
    model, registering = models.usable(session, name)
    head = models.revision_number(model, None)
    expected = {if_match, named} - {None}
    if stale := expected - {head}:
        raise PreconditionFailed(
            "head-moved",
            f"The edit expects revision {stale.pop()}, but {name} is at {head}. Only the head can be edited.",
        )
    return jobs.add(
        session,
        request,
        kind="edit",
        label=f"previewing an edit of {name}" if request.dry_run else f"editing {name}",
        model=name,
        revision=head if expected else None,
        lane="batch",
        ordered=not request.dry_run,
        waiting_for=registering,
    )


def commit(session: Session, job: JobRow, parent: int, report: EditReport, patch: str | None) -> None:
    """Ends the edit. It is applied if there is a patch, which must be stored already."""
    outcome, revision = "previewed" if report.passed else "rejected", None
    if patch is not None:
        outcome, revision = "applied", revisions.append(session, job, "edit", parent, patch=patch)
        ledger.record(session, job, revision, report)
    added = {"outcome": outcome, "parent": parent, "revision": revision}
    result = EditResult.model_validate(dict(report) | added | {"facts": report.facts[:FACTS_IN_RESULT]})
    jobs.succeed(session, job, result, report.facts)
