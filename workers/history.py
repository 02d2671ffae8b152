"""Revisions as editors take them: with their facts and key history, and a snapshot when one is due."""

from dataclasses import replace

from factpatch.app.store import ledger, lineage, snapshots
from factpatch.app.store.lineage import Weights
from factpatch.app.store.tables import SnapshotRow
from factpatch.models.history import snapshot
from factpatch.models.revision import Revision
from factpatch.workers.worker import Worker

PATCHES_PER_SNAPSHOT = 32


def editable(worker: Worker, revision: Revision, weights: Weights) -> Revision:
    with worker.store.read() as session:
        facts = ledger.having(session, weights.model, weights.revision, "active")
        lost = ledger.having(session, weights.model, weights.revision, "lost")
        options = ledger.options_of(session, weights.model, lost | facts)
        taken = lineage.has_snapshot(session, weights.model, weights.origin)
    patches = worker.loaded.patches(weights, sites=True)
    revision = replace(revision, patches=patches, facts=list(facts), lost=list(lost), options=options)
    if len(weights.patches) >= PATCHES_PER_SNAPSHOT and not taken:
        _take_snapshot(worker, revision, weights)
    return revision


def _take_snapshot(worker: Worker, revision: Revision, weights: Weights) -> None:
    """It describes a committed revision, so it stands whatever becomes of the job."""
    sums, sites = (worker.loaded.save(patch.artifact()) for patch in snapshot(revision))
    with worker.store.transition() as session:
        freed = snapshots.thin(session, weights.model)
        if not lineage.has_snapshot(session, weights.model, weights.origin):
            session.add(SnapshotRow(model=weights.model, revision=weights.origin, sums=sums, sites=sites))
    # For the sake of a worker or a backup that is reading them.
    for digest in freed:
        worker.store.blobs.renew(digest)
