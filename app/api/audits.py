from fastapi import APIRouter

from factpatch.app import endpoints
from factpatch.app.api import job_views
from factpatch.app.api.bodies import BodyRoute
from factpatch.app.api.params import Config, Db, Id, OfModel, Paging
from factpatch.app.api.slow import Slow, when_finished
from factpatch.app.schemas.audits import AuditRequest, AuditResult, FactVerdict
from factpatch.app.schemas.common import Page
from factpatch.app.schemas.jobs import Job
from factpatch.app.store import audits, jobs

router = APIRouter(tags=["audits"], route_class=BodyRoute)
Audit = Job[AuditResult]


@router.post("/audit", status_code=202, responses=when_finished(Audit))
async def create_audit(body: AuditRequest, slow: Slow, settings: Config) -> Audit:
    """Was this fact edited? The first audit of a base model waits while a detector is trained for it."""
    if body.endpoint is not None:
        endpoints.named(settings, body.endpoint, "endpoint")
    return await slow.accept_prepared(Audit, body, audits.with_facts, audits.submit)


@router.get("/audits")
def list_audits(store: Db, window: Paging, model: OfModel = None) -> Page[Audit]:
    return job_views.read_page(Audit, store, jobs.matching(kind="audit", model=model), window)


@router.get("/audits/{id}")
def get_audit(id: Id, store: Db) -> Audit:
    return job_views.read(Audit, store, id, "audit")


@router.get("/audits/{id}/facts")
def list_audit_facts(id: Id, store: Db, window: Paging) -> Page[FactVerdict]:
    """Each fact's verdict, in the request's order."""
    return job_views.read_facts(FactVerdict, store, id, "audit", window)
