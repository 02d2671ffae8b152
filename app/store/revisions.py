"""A model's chain of revisions."""

import hashlib
from collections.abc import Iterable

from sqlalchemy import update
from sqlalchemy.orm import Session

from factpatch.app.errors import Conflict
from factpatch.app.schemas.models import RevisionHealth, RevisionKind, Rollback, RollbackResult
from factpatch.app.store import jobs, ledger, lineage, models, tags
from factpatch.app.store.lineage import weights as weights
from factpatch.app.store.tables import JobRow, ModelRow, RevisionRow
from factpatch.models.specs.edits import Check


def head_moved(name: str, expected: int) -> Conflict:
    return Conflict(
        "head-moved", f"{name} is no longer at revision {expected}. Read its log, then send the edit again."
    )


def chained(parent: str, restored: str | None, patch: str | None) -> str:
    """A revision's digest, from those of its parent, of the revision that it restores, and of its patch."""
    return hashlib.sha256(":".join(filter(None, (parent, restored, patch))).encode()).hexdigest()


def measured(checks: Iterable[Check]) -> dict[str, float | None]:
    return {check.name: check.value for check in checks}


def append(
    session: Session,
    job: JobRow,
    kind: RevisionKind,
    parent: int,
    changes: ledger.Changes,
    measures: dict[str, float | None],
    *,
    patch: str | None = None,
    restores: int | None = None,
) -> int:
    """Moves the head by compare-and-swap on the parent, enters the changes, and returns the new number."""
    name, number = job.model, parent + 1
    swap = update(ModelRow).where(ModelRow.name == name, ModelRow.head == parent).values(head=number)
    if session.scalar(swap.returning(ModelRow.head)) is None:
        raise head_moved(name, parent)
    ledger.append(session, number, changes)
    health = RevisionHealth(
        base_perplexity=measures.get("base_perplexity"),
        retained=measures.get("retained"),
        facts=ledger.counts(session, name, number),
    )
    previous = lineage.row(session, name, parent)
    restored = None if restores is None else lineage.row(session, name, restores)
    revision = RevisionRow(
        model=name,
        number=number,
        kind=kind,
        parent=parent,
        restores=restores,
        reverts=job.request["edit"] if kind == "revert" else None,
        patch=patch,
        digest=chained(previous.digest, restored.digest if restored else None, patch),
        job=job.id,
        author=job.author,
        note=job.request.get("note"),
        health=health.model_dump(),
    )
    lineage.lay_on(session, revision, restored or previous)
    session.add(revision)
    return number


def roll_back(session: Session, name: str, request: Rollback) -> JobRow:
    """Needs no worker: the job is finished when the transaction commits."""
    model = models.ready(session, name)
    target, head = models.revision_number(model, request.to), models.revision_number(model, None)
    interrupted = jobs.locked(session, JobRow.model == name, JobRow.ordered, jobs.is_active)
    detail = f"{name} was rolled back to revision {target} before this job ended. Send the request again."
    for edit in interrupted:
        jobs.fail(session, edit, Conflict("rolled-back", detail).details)
    label = f"rolling {name} back to revision {target}"
    job = jobs.add(session, request, kind="rollback", label=label, model=name, lane="batch")
    changes, health = ledger.restoring(session, name, target, head), lineage.row(session, name, target).health
    number = append(session, job, "rollback", head, changes, health, restores=target)
    result = RollbackResult(
        revision=number,
        restores=target,
        interrupted=[edit.id for edit in interrupted],
        tags_left_behind=tags.left_behind(session, model, number),
    )
    jobs.succeed(session, job, result)
    return job
