"""A model's chain of revisions."""

import hashlib
from dataclasses import dataclass

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from factpatch.app.errors import Conflict
from factpatch.app.schemas.models import RevisionKind, Rollback, RollbackResult
from factpatch.app.store import jobs, ledger, models
from factpatch.app.store.tables import JobRow, ModelRow, RevisionRow
from factpatch.models.specs.checkpoints import CheckpointInfo


@dataclass(frozen=True)
class Weights:
    """All that a worker needs to load a revision."""

    model: str
    revision: int
    source: str
    checkpoint: CheckpointInfo
    patches: list[str]
    """Oldest first."""
    digest: str
    """That of the revision that first had these weights, so that a rollback finds what was cached for it."""

    @property
    def base(self) -> str:
        return self.checkpoint.digests.combined


def weights(session: Session, name: str, number: int | None) -> Weights:
    """Those of the revision, or of the head."""
    model = models.get(session, name)
    number = models.revision_number(model, number)
    query = select(RevisionRow).where(RevisionRow.model == name, RevisionRow.number <= number)
    history = session.scalars(query.order_by(RevisionRow.number)).all()
    lineage = []
    at: int | None = number
    while at is not None:
        revision = history[at]
        if revision.restores is None:
            lineage.append(revision)
        at = revision.parent if revision.restores is None else revision.restores
    patches = [revision.patch for revision in reversed(lineage) if revision.patch]
    checkpoint = CheckpointInfo.model_validate(model.checkpoint)
    return Weights(name, number, model.source, checkpoint, patches, lineage[0].digest)


def head_moved(name: str, expected: int) -> Conflict:
    return Conflict(
        "head-moved", f"{name} is no longer at revision {expected}. Read its log, then send the edit again."
    )


def append(
    session: Session,
    job: JobRow,
    kind: RevisionKind,
    parent: int,
    *,
    patch: str | None = None,
    restores: int | None = None,
) -> int:
    """Moves the head by compare-and-swap on the parent, and returns the new number."""
    number = parent + 1
    swap = update(ModelRow).where(ModelRow.name == job.model, ModelRow.head == parent).values(head=number)
    if session.scalar(swap.returning(ModelRow.head)) is None:
        raise head_moved(job.model, parent)
    change = patch if restores is None else _digest(session, job.model, restores)
    digest = hashlib.sha256(f"{_digest(session, job.model, parent)}:{change}".encode()).hexdigest()
    session.add(
        RevisionRow(
            model=job.model,
            number=number,
            kind=kind,
            parent=parent,
            restores=restores,
            patch=patch,
            digest=digest,
            job=job.id,
            note=job.request.get("note"),
        )
    )
    return number


def roll_back(session: Session, name: str, request: Rollback) -> JobRow:
    """Needs no worker: the job is finished when the transaction commits."""
    model = models.ready(session, name)
    target, head = models.revision_number(model, request.to), models.revision_number(model, None)
    interrupted = jobs.locked(session, JobRow.model == name, JobRow.ordered, jobs.is_active)
    detail = f"{name} was rolled back to revision {target} before this edit ended. Send the edit again."
    for edit in interrupted:
        jobs.fail(session, edit, Conflict("rolled-back", detail).details)
    label = f"rolling {name} back to revision {target}"
    job = jobs.add(session, request, kind="rollback", label=label, model=name, lane="batch")
    number = append(session, job, "rollback", head, restores=target)
    ledger.restore(session, name, target, number)
    result = RollbackResult(revision=number, restores=target, interrupted=[edit.id for edit in interrupted])
    jobs.succeed(session, job, result)
    return job


def _digest(session: Session, name: str, number: int) -> str:
    return session.get_one(RevisionRow, (name, number)).digest
