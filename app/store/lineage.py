"""Which patches make a revision's weights."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from factpatch.app.store import models
from factpatch.app.store.tables import RevisionRow, SnapshotRow
from factpatch.models.specs.checkpoints import CheckpointInfo


@dataclass(frozen=True)
class Weights:
    """All that a worker needs to load a revision."""

    model: str
    revision: int
    source: str
    checkpoint: CheckpointInfo
    snapshot: tuple[str, str] | None
    """The sums and the sites that stand for the patches before these."""
    patches: list[str]
    """Oldest first."""
    origin: int
    """The revision that first had these weights."""
    digest: str
    """That of the origin, so that a rollback finds what was cached for it."""

    @property
    def base(self) -> str:
        return self.checkpoint.digests.combined

    @property
    def ref(self) -> str:
        return f"{self.model}@{self.revision}"

    def is_same(self, other: "Weights") -> bool:
        """Whether both name one revision, or one source's files. A copy from elsewhere is another model."""
        unedited = self.revision == other.revision == 0
        return self.ref == other.ref or (unedited and (self.source, self.base) == (other.source, other.base))


def row(session: Session, name: str, number: int) -> RevisionRow:
    return session.get_one(RevisionRow, (name, number))


def weights(session: Session, name: str, version: int | str | None) -> Weights:
    """Those of the revision, or of the head. It reads a few rows, however long the history is."""
    model = models.get(session, name)
    revision = row(session, name, models.revision_number(model, version))
    stored, patches = start(session, revision)
    return Weights(
        model=name,
        revision=revision.number,
        source=model.source,
        checkpoint=CheckpointInfo.model_validate(model.checkpoint),
        snapshot=(stored.sums, stored.sites) if stored else None,
        patches=patches,
        origin=revision.origin,
        digest=row(session, name, revision.origin).digest,
    )


def start(session: Session, revision: RevisionRow) -> tuple[SnapshotRow | None, list[str]]:
    """The snapshot that it loads from, and the patches after it. Past a thinned one lies an earlier."""
    patches = revision.tail
    while revision.snapshot is not None:
        if stored := session.get(SnapshotRow, (revision.model, revision.snapshot)):
            return stored, patches
        revision = row(session, revision.model, revision.snapshot)
        patches = [*revision.tail, *patches]
    return None, patches


def lay_on(session: Session, revision: RevisionRow, below: RevisionRow) -> None:
    """Records how a new revision is loaded. Its own patch is never inside its snapshot."""
    revision.origin, revision.snapshot, revision.tail = below.origin, below.snapshot, below.tail
    if revision.patch:
        if has_snapshot(session, below.model, below.origin):
            revision.snapshot, revision.tail = below.origin, []
        revision.origin, revision.tail = revision.number, [*revision.tail, revision.patch]


def has_snapshot(session: Session, name: str, origin: int) -> bool:
    return session.get(SnapshotRow, (name, origin)) is not None


def descend(session: Session, name: str, number: int) -> Iterator[RevisionRow]:
    """The revision and each that its weights lie on, down to the base."""
    query = select(RevisionRow).where(RevisionRow.model == name, RevisionRow.number <= number)
    history = session.scalars(query.order_by(RevisionRow.number)).all()
    at: int | None = number
    while at is not None:
        yield history[at]
        at = history[at].below


def all_patches(session: Session, name: str, number: int) -> list[str]:
    """Oldest first, with no snapshot in their place."""
    return [revision.patch for revision in descend(session, name, number) if revision.patch][::-1]
