import math
from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from fastapi import APIRouter

from factpatch.app.api import job_views
from factpatch.app.api.bodies import BodyRoute
from factpatch.app.api.params import Db, Id, OfModel, Paging
from factpatch.app.api.slow import Slow, when_finished
from factpatch.app.schemas.builds import BuildResult, Hypernetwork, HypernetworkRequest
from factpatch.app.schemas.common import Page
from factpatch.app.schemas.jobs import Job, Step
from factpatch.app.store import builds, jobs

router = APIRouter(prefix="/hypernetworks", tags=["hypernetworks"], route_class=BodyRoute)
Training = Job[BuildResult]

_MOST_POINTS = 500


@router.post("", status_code=202, responses=when_finished(Training))
async def train_hypernetwork(body: HypernetworkRequest, slow: Slow) -> Training:
    """Trains MEND or MALMEN for a base model. It gives way to other jobs at its checkpoints."""
    train = partial(builds.train_hypernetwork, body)
    return await slow.accept_prepared(Training, body, builds.own_dataset, train)


@router.get("")
def list_hypernetworks(store: Db, window: Paging, model: OfModel = None) -> Page[Training]:
    return job_views.read_page(Training, store, jobs.matching(kind="hypernetwork", model=model), window)


@router.get("/{id}")
def get_hypernetwork(id: Id, store: Db) -> Hypernetwork:
    with store.read() as session:
        job = jobs.get(session, id, "hypernetwork")
        steps = (Step(**event.progress) for event in jobs.events(session, id) if event.progress)
        return job_views.show(Hypernetwork, session, job, curve=_curve(steps))


def _curve(steps: Iterable[Step]) -> list[Step]:
    """Steps that were done again after a crash replace their first try."""
    series: dict[tuple[str, ...], dict[int, Step]] = defaultdict(dict)
    for step in steps:
        if step.metrics:
            series[step.stage, *sorted(step.metrics)][step.done] = step
    thinned = (
        points[done]
        for points in series.values()
        for done in sorted(points, reverse=True)[:: math.ceil(len(points) / _MOST_POINTS)]
    )
    return sorted(thinned, key=lambda step: step.done)
