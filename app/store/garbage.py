"""Removes the files that nothing refers to."""

import logging
import time

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from factpatch.app.store import jobs
from factpatch.app.store.db import Store
from factpatch.app.store.tables import JobRow, ModelRow, Row

log = logging.getLogger(__name__)


def referenced(session: Session) -> set[str]:
    columns = [c for table in Row.metadata.sorted_tables for c in table.columns if c.info.get("blob")]
    queries = [*(select(column) for column in columns), select(JobRow.file).where(jobs.is_active)]
    return {digest for query in queries for digest in session.scalars(query) if digest}


def collect(store: Store, grace_hours: float) -> None:
    """Whatever makes a new reference stores or renews the file first, so an old file can gain none."""
    deadline = time.time() - grace_hours * 3600
    checkpointed = store.blobs.checkpointed_jobs()
    with store.read() as session:
        ended = session.scalars(select(JobRow.id).where(JobRow.id.in_(checkpointed), ~jobs.is_active)).all()
        first = session.scalar(select(func.min(ModelRow.created_at)))
        kept = referenced(session)
    for id in ended:
        store.blobs.drop_checkpoint(id)
    if first is None:
        return
    # Older files belong to another database: perhaps the right one, which is yet to be restored.
    unused = store.blobs.written_between(first.timestamp(), deadline) - kept
    for digest in unused:
        store.blobs.remove(digest, deadline)
    store.blobs.remove_debris(deadline, kept)
    if unused:
        log.info("Removed %d artifacts that nothing refers to", len(unused))
