"""Movable names for revisions, and where each has been."""

from sqlalchemy.orm import Session

from factpatch.app.errors import PreconditionFailed
from factpatch.app.schemas.tags import Tag, TagRequest
from factpatch.app.store import lineage, models, suites
from factpatch.app.store.db import author_of
from factpatch.app.store.tables import ModelRow, TagMoveRow, TagRow, now


def of(model: ModelRow) -> list[Tag]:
    return [Tag.model_validate(model.tags[name]) for name in sorted(model.tags)]


def move(session: Session, model: ModelRow, name: str, request: TagRequest, expected: int | None) -> TagRow:
    revision = models.revision_number(model, request.revision)
    tag = model.tags.get(name)
    if expected is not None and (tag is None or tag.revision != expected):
        place = f"is at revision {tag.revision}" if tag else "does not exist"
        raise PreconditionFailed("tag-moved", f"{model.name}@{name} {place}, and {expected} was expected.")
    suites.demand_passed(session, model.name, name, revision)
    if tag and tag.revision == revision and request.note in (None, tag.note):
        return tag
    moved = _record(session, model, name, revision, request.note)
    tag = model.tags.setdefault(name, TagRow(name=name))
    tag.revision, tag.author, tag.note, tag.moved_at = revision, moved.author, moved.note, moved.moved_at
    return tag


def delete(session: Session, model: ModelRow, name: str) -> TagMoveRow:
    models.tag(model, name)
    moved = _record(session, model, name, None, None)
    del model.tags[name]
    return moved


def left_behind(session: Session, model: ModelRow, head: int) -> list[Tag]:
    """The tags whose weights hold something that the head's do not lie on."""
    if not model.tags:
        return []
    beneath = {revision.origin for revision in lineage.descend(session, model.name, head)}
    return [tag for tag in of(model) if lineage.row(session, model.name, tag.revision).origin not in beneath]


def _record(session: Session, model: ModelRow, name: str, to: int | None, note: str | None) -> TagMoveRow:
    moved = TagMoveRow(model=model.name, name=name, revision=to, note=note, moved_at=now())
    moved.previous = model.tags[name].revision if name in model.tags else None
    moved.author = author_of(session)
    session.add(moved)
    return moved
