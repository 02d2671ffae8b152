"""Thins a model's snapshots, so that their number grows with the logarithm of its history's length."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from factpatch.app.store import lineage, models
from factpatch.app.store.tables import SnapshotRow

_NEWEST = 2


def thin(session: Session, name: str) -> list[str]:
    """Spares those that the head and the tags load from. Returns the freed files."""
    model = models.get(session, name)
    stored = session.scalars(select(SnapshotRow).where(SnapshotRow.model == name)).all()
    served = [model.head or 0, *(tag.revision for tag in model.tags.values())]
    in_use = {lineage.start(session, lineage.row(session, name, number))[0] for number in served}
    kept = spread([each.revision for each in stored], model.head or 0)
    dropped = [each for each in stored if each.revision not in kept and each not in in_use]
    for each in dropped:
        session.delete(each)
    return [digest for each in dropped for digest in (each.sums, each.sites)]


def spread(revisions: Collection[int], head: int) -> set[int]:
    """The newest, and the oldest at each doubling of the distance from the head."""
    newest_first = sorted(revisions, reverse=True)
    oldest = {(head - number).bit_length(): number for number in newest_first}
    return {*newest_first[:_NEWEST], *oldest.values()}
