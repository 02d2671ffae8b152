from fastapi import APIRouter
from sqlalchemy import select

from factpatch.app.api.bodies import BodyRoute
from factpatch.app.api.params import Author, Db, Expected, Paging, PathName
from factpatch.app.schemas.common import Page, TagName
from factpatch.app.schemas.tags import Tag, TagMove, TagRequest
from factpatch.app.store import models, tags
from factpatch.app.store.paging import page
from factpatch.app.store.tables import TagMoveRow

router = APIRouter(prefix="/models/{name}/tags", tags=["history"], route_class=BodyRoute)


@router.get("")
def list_tags(name: PathName, store: Db) -> Page[Tag]:
    with store.read() as session:
        return Page(items=tags.of(models.get(session, name)), next_cursor=None)


@router.get("/{tag}")
def get_tag(name: PathName, tag: TagName, store: Db) -> Tag:
    with store.read() as session:
        return Tag.model_validate(models.tag(models.get(session, name), tag))


@router.put("/{tag}")
def move_tag(
    name: PathName, tag: TagName, body: TagRequest, store: Db, expected: Expected, author: Author
) -> Tag:
    """Makes the tag or moves it. `gpt2@live` then names that revision. 409 for a suite that is not passed."""
    with store.transition(author) as session:
        return Tag.model_validate(tags.move(session, models.ready(session, name), tag, body, expected))


@router.delete("/{tag}")
def delete_tag(name: PathName, tag: TagName, store: Db, author: Author) -> TagMove:
    """Its history is kept."""
    with store.transition(author) as session:
        return TagMove.model_validate(tags.delete(session, models.get(session, name), tag))


@router.get("/{tag}/history")
def list_tag_moves(name: PathName, tag: TagName, store: Db, window: Paging) -> Page[TagMove]:
    """Newest first."""
    with store.read() as session:
        query = select(TagMoveRow).filter_by(model=models.get(session, name).name, name=tag)
        return page(session, query, TagMoveRow.seq, window, TagMove.model_validate)
