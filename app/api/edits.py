from functools import partial

from fastapi import APIRouter

from factpatch.app.api import job_views
from factpatch.app.api.bodies import BodyRoute
from factpatch.app.api.params import Config, Db, Expected, Id, OfModel, Paging
from factpatch.app.api.slow import Slow, when_finished
from factpatch.app.endpoints import named
from factpatch.app.schemas.common import Page
from factpatch.app.schemas.edits import CommitRequest, EditRequest, EditResult
from factpatch.app.schemas.jobs import Job
from factpatch.app.store import edits, jobs
from factpatch.models.specs.edits import FactReport

router = APIRouter(prefix="/edits", tags=["edits"], route_class=BodyRoute)
Edit = Job[EditResult]
_AS_PREVIEWED = CommitRequest()


@router.post("", status_code=202, responses=when_finished(Edit))
async def create_edit(body: EditRequest, slow: Slow, expected: Expected, settings: Config) -> Edit:
    """Writes facts into a model. A revision is appended only if every gate passes."""
    if body.writer is not None:
        named(settings, body.writer, "writer")
    return await slow.accept_prepared(Edit, body, edits.with_facts, partial(edits.submit, if_match=expected))


@router.post("/{id}/commit")
async def commit_preview(id: Id, slow: Slow, store: Db, body: CommitRequest = _AS_PREVIEWED) -> Edit:
    """Applies a preview at once, as a new edit. 409 once the head has moved."""
    return await slow.accept(Edit, body, lambda session: edits.commit_preview(session, store.blobs, id, body))


@router.get("")
def list_edits(store: Db, window: Paging, model: OfModel = None) -> Page[Edit]:
    """The edit log, newest first, with previews and rejected edits."""
    return job_views.read_page(Edit, store, jobs.matching(kind="edit", model=model), window)


@router.get("/{id}")
def get_edit(id: Id, store: Db) -> Edit:
    return job_views.read(Edit, store, id, "edit")


@router.get("/{id}/facts")
def list_edit_facts(id: Id, store: Db, window: Paging) -> Page[FactReport]:
    """What became of each fact, in the request's order."""
    return job_views.read_facts(FactReport, store, id, "edit", window)
