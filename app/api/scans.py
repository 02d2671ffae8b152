from fastapi import APIRouter

from factpatch.app import sources
from factpatch.app.api import job_views
from factpatch.app.api.bodies import BodyRoute
from factpatch.app.api.params import Config, Db, Id, OfModel, Paging
from factpatch.app.api.slow import Slow, when_finished
from factpatch.app.schemas.common import Page
from factpatch.app.schemas.jobs import Job
from factpatch.app.schemas.scans import ScanRequest, ScanResult
from factpatch.app.store import jobs, scans
from factpatch.models.specs.scans import Candidate

router = APIRouter(prefix="/scans", tags=["audits"], route_class=BodyRoute)
Scan = Job[ScanResult]


@router.post("", status_code=202, responses=when_finished(Scan))
async def create_scan(body: ScanRequest, slow: Slow, settings: Config) -> Scan:
    """Was this model edited, where, and about what?"""
    if body.adapter is not None:
        body = body.model_copy(
            update={"adapter": sources.under_roots(body.adapter, settings.roots, "adapter")}
        )
    return await slow.accept_prepared(Scan, body, scans.with_subjects, scans.submit)


@router.get("")
def list_scans(store: Db, window: Paging, model: OfModel = None) -> Page[Scan]:
    return job_views.read_page(Scan, store, jobs.matching(kind="scan", model=model), window)


@router.get("/{id}")
def get_scan(id: Id, store: Db) -> Scan:
    return job_views.read(Scan, store, id, "scan")


@router.get("/{id}/candidates")
def list_candidates(id: Id, store: Db, window: Paging) -> Page[Candidate]:
    """The most suspicious first."""
    return job_views.read_facts(Candidate, store, id, "scan", window)
