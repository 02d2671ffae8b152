"""Rechecks what the store has committed: each model's chain of revisions, and every artifact."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from factpatch.app.store import garbage, revisions
from factpatch.app.store.blobs import Damaged
from factpatch.app.store.db import Store
from factpatch.app.store.tables import ArtifactRow, DatasetRow, ModelRow, RevisionRow, SnapshotRow
from factpatch.models.specs.checkpoints import CheckpointInfo


@dataclass(frozen=True)
class Verification:
    revisions: int
    artifacts: int
    faults: list[str]


def verify(store: Store) -> Verification:
    # In a transition, so that an edit cannot move a head between two reads.
    with store.transition() as session:
        count, faults = check_chains(session)
        digests, uses = garbage.referenced(session), _uses(session)
    for digest in sorted(digests):
        try:
            store.blobs.check(digest)
        except Damaged as damage:
            use = f" It is {' and '.join(uses[digest])}." if digest in uses else ""
            faults.append(f"{store.blobs.where(digest)} is {damage.state}.{use}")
    return Verification(count, len(digests), faults)


def check_chains(session: Session) -> tuple[int, list[str]]:
    """The number of revisions, and their faults."""
    faults, count = list[str](), 0
    for model in session.scalars(select(ModelRow).where(ModelRow.head.is_not(None))).all():
        query = select(RevisionRow).where(RevisionRow.model == model.name)
        history = session.scalars(query.order_by(RevisionRow.number)).all()
        faults += _chain_faults(model, history)
        count += len(history)
    return count, faults


def _chain_faults(model: ModelRow, history: Sequence[RevisionRow]) -> Iterator[str]:
    if [revision.number for revision in history] != list(range((model.head or 0) + 1)):
        yield f"{model.name} does not have exactly the revisions 0 to {model.head}."
        return
    if history[0].digest != CheckpointInfo.model_validate(model.checkpoint).digests.combined:
        yield f"{model.name}@0 has a digest that is not its checkpoint's."
    for revision in history[1:]:
        number = revision.number
        if revision.parent != number - 1 or revision.below not in range(number):
            yield f"{model.name}@{number} does not follow from the revisions before it."
            continue
        restored = None if revision.restores is None else history[revision.restores]
        links = (history[number - 1].digest, restored.digest if restored else None, revision.patch)
        if revision.digest != revisions.chained(*links):
            yield f"{model.name}@{number} has a digest that does not follow from its parent and its patch."
        if not _lies_on(revision, restored or history[number - 1]):
            yield f"{model.name}@{number} would be loaded from other patches than those of its history."


def _lies_on(revision: RevisionRow, below: RevisionRow) -> bool:
    own = [revision.patch] if revision.patch else []
    ways = [(below.snapshot, [*below.tail, *own]), (below.origin, own)]
    origin = revision.number if own else below.origin
    return (revision.snapshot, revision.tail) in ways and revision.origin == origin


def _uses(session: Session) -> dict[str, list[str]]:
    uses = defaultdict(list)
    for revision in session.scalars(select(RevisionRow).where(RevisionRow.patch.is_not(None))):
        uses[revision.patch or ""].append(f"the patch of {revision.model}@{revision.number}")
    for snapshot in session.scalars(select(SnapshotRow)):
        for digest in (snapshot.sums, snapshot.sites):
            uses[digest].append(f"part of the snapshot of {snapshot.model}@{snapshot.revision}")
    for artifact in session.scalars(select(ArtifactRow)):
        uses[artifact.blob].append(f"the {artifact.kind} of job {artifact.job}")
    for dataset in session.scalars(select(DatasetRow)):
        uses[dataset.blob].append(f"the dataset {dataset.id}")
    return uses
