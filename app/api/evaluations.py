from fastapi import APIRouter

from factpatch.app.api import access, job_views
from factpatch.app.api.bodies import BodyRoute
from factpatch.app.api.params import Caller, Config, Db, Id, OfModel, Paging
from factpatch.app.api.slow import Slow, when_finished
from factpatch.app.endpoints import name_of, named
from factpatch.app.schemas.common import Page
from factpatch.app.schemas.endpoints import ListedEndpoint
from factpatch.app.schemas.evaluations import EvaluationRequest, EvaluationResult
from factpatch.app.schemas.jobs import Job
from factpatch.app.store import evaluations, jobs
from factpatch.models.specs.evaluations import CaseReport

router = APIRouter(tags=["evaluations"], route_class=BodyRoute)
Evaluation = Job[EvaluationResult]


@router.post("/evaluations", status_code=202, responses=when_finished(Evaluation))
async def create_evaluation(body: EvaluationRequest, slow: Slow, settings: Config, key: Caller) -> Evaluation:
    """Scores a revision or an endpoint, or tries a method on scratch copies. The model does not change."""
    if body.judge is not None:
        named(settings, body.judge, "judge")
    if body.asks_active_facts:
        # The result lists the ledger's facts.
        access.demand(key, "read", "edit")
    if body.endpoint is not None:
        body = body.model_copy(update={"endpoint": name_of(settings, body.endpoint)})
    return await slow.accept(Evaluation, body, lambda session: evaluations.submit(session, body))


@router.get("/evaluations")
def list_evaluations(store: Db, window: Paging, model: OfModel = None) -> Page[Evaluation]:
    return job_views.read_page(Evaluation, store, jobs.matching(kind="evaluation", model=model), window)


@router.get("/evaluations/{id}")
def get_evaluation(id: Id, store: Db) -> Evaluation:
    return job_views.read(Evaluation, store, id, "evaluation")


@router.get("/evaluations/{id}/facts")
def list_evaluation_facts(id: Id, store: Db, window: Paging) -> Page[CaseReport]:
    """Each fact's scores, in the request's order."""
    return job_views.read_facts(CaseReport, store, id, "evaluation", window)


@router.get("/endpoints")
def list_endpoints(settings: Config) -> Page[ListedEndpoint]:
    """The operator's OpenAI-compatible endpoints: judges, writers, and servers to audit or evaluate."""
    listed = [ListedEndpoint(name=name, model=each.model) for name, each in settings.endpoints.items()]
    return Page(items=listed, next_cursor=None)
