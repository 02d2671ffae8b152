"""Repairs what crashes leave behind. Every gateway sweeps, and sweeping twice does no harm."""

from sqlalchemy import delete, select

from factpatch.app.schemas.common import LANES
from factpatch.app.store import claims, jobs
from factpatch.app.store.db import Store, lanes_to_wake
from factpatch.app.store.tables import JobRow, WorkerRow, now


def sweep(store: Store) -> None:
    checkpointed = store.blobs.checkpointed_jobs()
    with store.transition() as session:
        for job in claims.running(session, JobRow.lease_until < now()):
            claims.lose(session, job, "its worker stopped answering")
        session.execute(delete(WorkerRow).where(WorkerRow.lease_until < now()))
        lanes_to_wake(session).update(lane for lane in LANES if claims.has_work(session, [lane]))
        ended = session.scalars(select(JobRow.id).where(JobRow.id.in_(checkpointed), ~jobs.is_active)).all()
    for id in ended:
        store.blobs.drop_checkpoint(id)
