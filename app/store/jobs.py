"""A job's states. Whatever changes a job holds its row's lock, which also numbers its events."""

import uuid
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel
from sqlalchemy import ColumnExpressionArgument, Select, insert, select
from sqlalchemy.orm import Session

from factpatch.app.errors import Conflict, Invalid, NotFound
from factpatch.app.schemas.common import ProblemDetails
from factpatch.app.schemas.jobs import ACTIVE, JobKind, JobStatus, Step, abridged
from factpatch.app.store import limits
from factpatch.app.store.db import author_of, lanes_to_wake
from factpatch.app.store.tables import EventRow, JobCountRow, JobRow, Json, ResultFactRow, now

is_active = JobRow.status.in_(ACTIVE)
_BULKY = ("facts", "edited", "unedited", "subjects")


def find(session: Session, id: str, kind: JobKind | None = None) -> JobRow | None:
    return session.scalar(matching(kind=kind).where(JobRow.id == id))


def get(session: Session, id: str, kind: JobKind | None = None) -> JobRow:
    job = find(session, id, kind)
    if job is None:
        noun = kind or "job"
        raise NotFound(f"unknown-{noun}", f"There is no {noun} {id!r}. GET /{noun}s lists them.")
    return job


def matching(**columns: str | None) -> Select[JobRow]:
    """The jobs with these values. None matches any."""
    return select(JobRow).filter_by(**{name: value for name, value in columns.items() if value is not None})


def locked(session: Session, *conditions: ColumnExpressionArgument[bool]) -> Sequence[JobRow]:
    # By an expression, or SQLite takes the index that gives the order, and walks all of it.
    query = select(JobRow).where(*conditions).order_by(JobRow.seq + 0).with_for_update()
    return session.scalars(query.execution_options(populate_existing=True)).all()


def replayed(session: Session, key: str, fingerprint: str) -> JobRow | None:
    """The job that an earlier request with this idempotency key made."""
    job = session.scalar(matching(idempotency_key=key))
    if job and job.fingerprint != fingerprint:
        raise Invalid(
            "idempotency-key-reused",
            f"This key was used for a different request, job {job.id}. Use a new key for each request.",
            field="Idempotency-Key",
            value=key,
        )
    return job


def add(session: Session, request: BaseModel | Json, **columns: Any) -> JobRow:
    """Queues a job. The facts are kept apart, so that polling never reads them."""
    fields = request.model_dump(mode="json") if isinstance(request, BaseModel) else dict(request)
    limits.check_request(fields)
    bulk = {name: fields.pop(name) for name in _BULKY if name in fields}
    job = JobRow(id=uuid.uuid4().hex, request=fields, bulk=bulk or None, status="queued", **columns)
    job.author = author_of(session)
    session.add(job)
    session.flush()
    move(session, job, "queued")
    return job


def request_of(job: JobRow) -> Json:
    return job.request | (job.bulk or {})


def result_facts(session: Session, id: str) -> Sequence[Json]:
    query = select(ResultFactRow.report).where(ResultFactRow.job == id)
    return session.scalars(query.order_by(ResultFactRow.position)).all()


def move(session: Session, job: JobRow, status: JobStatus) -> None:
    job.status = status
    if status != "running":
        job.worker = job.lease_until = None
        # Even an ending may let the model's next edit run.
        lanes_to_wake(session).add(job.lane)
    _add_event(session, job, None)


def report(session: Session, job: JobRow, step: Step) -> None:
    job.progress = step.model_dump()
    _add_event(session, job, job.progress)


def succeed(session: Session, job: JobRow, result: BaseModel, facts: Sequence[BaseModel] = ()) -> None:
    job.result = result.model_dump(mode="json")
    job.brief = abridged(job.result)
    if facts:
        rows = [
            {"job": job.id, "position": position, "report": fact.model_dump(mode="json")}
            for position, fact in enumerate(facts)
        ]
        session.execute(insert(ResultFactRow), rows)
    for waiter in _end(session, job, "succeeded"):
        waiter.waiting_for = None
        move(session, waiter, "queued")


def fail(session: Session, job: JobRow, error: ProblemDetails) -> None:
    job.error = error.model_dump(mode="json")
    detail = f"It needed job {job.id} ({job.label}), which failed. {error.detail}"
    for waiter in _end(session, job, "failed"):
        fail(session, waiter, error.model_copy(update={"detail": detail}))


def cancel(session: Session, job: JobRow) -> None:
    """A queued job ends at once. A running one ends when its worker lets go, and keeps nothing."""
    job.cancel_requested = True
    if job.status != "queued":
        return
    needed = job.waiting_for
    detail = f"It needed job {job.id} ({job.label}), which was cancelled. Send the request again."
    for waiter in _end(session, job, "cancelled"):
        fail(session, waiter, Conflict("dependency-cancelled", detail).details)
    if needed and not _waiters(session, needed):
        for orphan in locked(session, JobRow.id == needed, JobRow.implicit, is_active):
            cancel(session, orphan)


def cancel_by_id(session: Session, id: str) -> JobRow:
    [job] = locked(session, JobRow.seq == get(session, id).seq)
    if job.status in ("succeeded", "failed"):
        raise Conflict("job-finished", f"The job has {job.status} already, so there is nothing to cancel.")
    cancel(session, job)
    return job


def events(session: Session, id: str, after: int = 0) -> Sequence[EventRow]:
    query = select(EventRow).where(EventRow.job == id, EventRow.number > after)
    return session.scalars(query.order_by(EventRow.number)).all()


def _waiters(session: Session, id: str) -> Sequence[JobRow]:
    return locked(session, JobRow.waiting_for == id)


def _end(session: Session, job: JobRow, status: JobStatus) -> Sequence[JobRow]:
    """Returns the jobs that waited for it."""
    job.finished_at = now()
    job.waiting_for = job.seconds_left = None
    move(session, job, status)
    if counted := session.get(JobCountRow, (job.kind, status)):
        counted.count += 1
    else:
        session.add(JobCountRow(kind=job.kind, status=status, count=1))
    return _waiters(session, job.id)


def _add_event(session: Session, job: JobRow, progress: Json | None) -> None:
    job.events += 1
    session.add(EventRow(job=job.id, number=job.events, status=job.status, progress=progress))
