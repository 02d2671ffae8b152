import re
from typing import Annotated

from fastapi import APIRouter, Depends, Header

from factpatch.app.api import job_views
from factpatch.app.api.params import Db, Id, OfModel, Paging
from factpatch.app.api.slow import Slow, when_finished
from factpatch.app.errors import Invalid
from factpatch.app.schemas.common import Page
from factpatch.app.schemas.edits import EditRequest, EditResult
from factpatch.app.schemas.jobs import Job
from factpatch.app.store import edits, jobs
from factpatch.models.specs.edits import FactReport

router = APIRouter(prefix="/edits", tags=["edits"])
Edit = Job[EditResult]


async def _expected_revision(
    if_match: Annotated[str | None, Header(description="The revision that must still be the head.")] = None,
) -> int | None:
    if if_match is None or if_match == "*":
        return None
    if number := re.fullmatch(r'("?)([0-9]{1,9})\1', if_match):
        return int(number[2])
    detail = 'If-Match takes a revision number, such as "3".'
    raise Invalid("invalid-request", detail, field="If-Match", value=if_match)


@router.post("", status_code=202, responses=when_finished(Edit))
async def create_edit(
    body: EditRequest, slow: Slow, expected: Annotated[int | None, Depends(_expected_revision)]
) -> Edit:
    """Writes facts into a model. A revision is appended only if every gate passes."""
    return await slow.accept(Edit, body, lambda session: edits.submit(session, body, expected))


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
