from fastapi import APIRouter

from factpatch.app.api import job_views
from factpatch.app.api.bodies import BodyRoute
from factpatch.app.api.params import Db, Id, OfModel, Paging
from factpatch.app.api.slow import Slow, when_finished
from factpatch.app.schemas.common import Page
from factpatch.app.schemas.jobs import Job
from factpatch.app.schemas.reverts import RevertRequest, RevertResult
from factpatch.app.store import jobs, reverts
from factpatch.models.specs.reverts import UndoneFact

router = APIRouter(tags=["edits"], route_class=BodyRoute)
Revert = Job[RevertResult]
_DEFAULTS = RevertRequest()


@router.post("/edits/{id}/revert", status_code=202, responses=when_finished(Revert))
async def revert_edit(id: Id, slow: Slow, body: RevertRequest = _DEFAULTS) -> Revert:
    """Appends a revision without this edit. The facts of later edits are written again."""
    return await slow.accept(Revert, body, lambda session: reverts.submit(session, id, body))


@router.get("/reverts")
def list_reverts(store: Db, window: Paging, model: OfModel = None) -> Page[Revert]:
    return job_views.read_page(Revert, store, jobs.matching(kind="revert", model=model), window)


@router.get("/reverts/{id}")
def get_revert(id: Id, store: Db) -> Revert:
    return job_views.read(Revert, store, id, "revert")


@router.get("/reverts/{id}/facts")
def list_undone_facts(id: Id, store: Db, window: Paging) -> Page[UndoneFact]:
    """What the model says to each fact that was taken out."""
    return job_views.read_facts(UndoneFact, store, id, "revert", window)
