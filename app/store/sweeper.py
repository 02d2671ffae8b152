"""Repairs what crashes leave behind. Every gateway sweeps, and sweeping twice does no harm."""

import uuid
from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.exc import OperationalError

from factpatch.app.errors import DiskFull
from factpatch.app.schemas.common import LANES
from factpatch.app.store import claims, workers
from factpatch.app.store.claims import Taker
from factpatch.app.store.db import Store, lanes_to_wake
from factpatch.app.store.engine import trouble
from factpatch.app.store.tables import EventRow, JobRow, WorkerRow, now

_PRUNED_AT_ONCE = 5000


def sweep(store: Store) -> None:
    store.full = not _has_room(store)
    with store.transition() as session:
        for job in claims.running(session, JobRow.lease_until < now()):
            claims.lose(session, job, "its worker stopped answering")
        session.execute(delete(WorkerRow).where(WorkerRow.lease_until < now()))
        workers.settle_declines(session)
        lanes_to_wake(session).update(lane for lane in LANES if claims.has_work(session, Taker("", (lane,))))


def _has_room(store: Store) -> bool:
    """Writes what a worker would. One that cannot has no way to say so, and only seems to be absent."""
    moments = {"started_at": now(), "seen_at": now(), "lease_until": now()}
    row = WorkerRow(id=uuid.uuid4().hex, host="", pid=0, lanes=[], models=[], token="", **moments)
    try:
        with store.write() as session:
            session.add(row)
            session.flush()
            session.delete(row)
    except OperationalError as error:
        if not isinstance(trouble(error), DiskFull):
            raise
        return False
    return True


def prune_events(store: Store, days: float) -> None:
    """A hypernetwork's are kept, since they are its loss curve."""
    old = (JobRow.finished_at < now() - timedelta(days=days), JobRow.kind != "hypernetwork")
    with store.read() as session:
        query = select(JobRow.id).where(*old, JobRow.id.in_(select(EventRow.job)))
        ids = session.scalars(query.limit(_PRUNED_AT_ONCE)).all()
    if ids:
        with store.transition() as session:
            session.execute(delete(EventRow).where(EventRow.job.in_(ids)))
