"""The workers that are alive."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from factpatch.app.schemas.common import Lane
from factpatch.app.store import claims
from factpatch.app.store.tables import JobRow, WorkerRow, now


def live(session: Session, lane: Lane | None = None) -> Sequence[WorkerRow]:
    query = select(WorkerRow).where(WorkerRow.lease_until > now()).order_by(WorkerRow.started_at)
    return [worker for worker in session.scalars(query) if lane is None or lane in worker.lanes]


def current_job(session: Session, worker: str) -> str | None:
    return session.scalar(select(JobRow.id).where(JobRow.status == "running", JobRow.worker == worker))


def dismiss(session: Session, *conditions: ColumnElement[bool]) -> None:
    """Forgets workers that are known to be gone, and frees their jobs without waiting for the lease."""
    for worker in session.scalars(select(WorkerRow).where(*conditions)).all():
        for job in claims.running(session, JobRow.worker == worker.id):
            claims.lose(session, job, "its worker died, perhaps for lack of memory")
        session.delete(worker)
