from functools import partial

from fastapi import APIRouter

from factpatch.app.api import job_views
from factpatch.app.api.bodies import BodyRoute
from factpatch.app.api.params import Db, Id, OfModel, Paging
from factpatch.app.api.slow import Slow, when_finished
from factpatch.app.schemas.common import Page
from factpatch.app.schemas.detectors import DetectorRequest, DetectorResult
from factpatch.app.schemas.jobs import Job
from factpatch.app.store import builds, jobs

router = APIRouter(prefix="/detectors", tags=["audits"], route_class=BodyRoute)
Detector = Job[DetectorResult]


@router.post("", status_code=202, responses=when_finished(Detector))
async def train_detector(body: DetectorRequest, slow: Slow) -> Detector:
    """Trains a detector, by rehearsal or from labelled facts. It applies to models of one architecture."""
    train = partial(builds.train_detector, body.model)
    return await slow.accept_prepared(Detector, body, builds.detector_need, train)


@router.get("")
def list_detectors(store: Db, window: Paging, model: OfModel = None) -> Page[Detector]:
    """With those that audits started for themselves."""
    return job_views.read_page(Detector, store, jobs.matching(kind="detector", model=model), window)


@router.get("/{id}")
def get_detector(id: Id, store: Db) -> Detector:
    return job_views.read(Detector, store, id, "detector")
