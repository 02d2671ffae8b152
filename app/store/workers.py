"""The workers that are alive, and which of them can take a job."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from factpatch.app.schemas.common import Lane, ProblemDetails
from factpatch.app.store import claims, jobs
from factpatch.app.store.db import is_disk_full
from factpatch.app.store.tables import DeclineRow, JobRow, WorkerRow, now


def live(session: Session, lane: Lane | None = None, model: str | None = None) -> Sequence[WorkerRow]:
    query = select(WorkerRow).where(WorkerRow.lease_until > now()).order_by(WorkerRow.started_at)
    return [
        worker
        for worker in session.scalars(query)
        if (lane is None or lane in worker.lanes)
        and (model is None or worker.takes is None or model in worker.takes)
    ]


def absence(session: Session, job: JobRow) -> str:
    """A sentence to append if the job has not ended, and no live worker can go on with it."""
    if job.finished_at is None and is_disk_full(session):
        return " The database's disk is full. Free some space."
    if job.status != "queued" or live(session, job.lane, job.model):
        return ""
    if not live(session, job.lane):
        return f" No worker is ready in the {job.lane} lane yet."
    return (
        f" No worker in the {job.lane} lane takes {job.model}. "
        f"Start one with `factpatch worker --lanes {job.lane} --models {job.model}`."
    )


def current_job(session: Session, worker: str) -> str | None:
    return session.scalar(select(JobRow.id).where(JobRow.status == "running", JobRow.worker == worker))


def decline(session: Session, job: JobRow, error: ProblemDetails) -> None:
    """The job does not fit its worker. It fails, unless there is another that may have more room."""
    if _untried(session, job) - {job.worker}:
        session.add(DeclineRow(job=job.id, worker=job.worker, error=error.model_dump(mode="json")))
        claims.release(session, job)
    else:
        jobs.fail(session, job, error)


def settle_declines(session: Session) -> None:
    """Fails the jobs whose last hope has gone, and forgets those that have ended."""
    for declined in session.scalars(select(DeclineRow)).all():
        [job] = jobs.locked(session, JobRow.id == declined.job)
        if job.status == "queued" and live(session, job.lane, job.model) and not _untried(session, job):
            jobs.fail(session, job, ProblemDetails.model_validate(declined.error))
        if job.finished_at:
            session.delete(declined)


def dismiss(session: Session, *conditions: ColumnElement[bool], stopped: bool = False) -> None:
    """Forgets workers that are known to be gone, and frees their jobs without waiting for the lease.

    A worker that was `stopped` costs its job no attempt.
    """
    for worker in session.scalars(select(WorkerRow).where(*conditions)).all():
        for job in claims.running(session, JobRow.worker == worker.id):
            if stopped:
                claims.release(session, job)
            else:
                claims.lose(session, job, "its worker died, perhaps for lack of memory")
        session.delete(worker)


def _untried(session: Session, job: JobRow) -> set[str | None]:
    declined = session.scalars(select(DeclineRow.worker).where(DeclineRow.job == job.id))
    takers: set[str | None] = {worker.id for worker in live(session, job.lane, job.model)}
    return takers.difference(declined)
