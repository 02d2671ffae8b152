from importlib.metadata import version

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from factpatch.app.api.params import Db, Watching
from factpatch.app.errors import Unavailable
from factpatch.app.schemas.common import LANES, Page
from factpatch.app.schemas.health import Health, Worker
from factpatch.app.store import workers

router = APIRouter(tags=["operations"])
VERSION = version("factpatch")


@router.get("/healthz")
async def is_alive() -> Health:
    """The gateway is running."""
    return Health(version=VERSION)


@router.get("/readyz")
def is_ready(store: Db, watcher: Watching) -> Health:
    """The database, Redis and the bucket answer, and each lane has a worker. 503 says what is missing."""
    if watcher.closed:
        raise Unavailable("not-ready", "The gateway is stopping.")
    with store.read() as session:
        missing = [f"No worker serves the {lane} lane." for lane in LANES if not workers.live(session, lane)]
    if missing and store.full:
        missing = ["The database's disk is full, so workers cannot report. Free some space."]
    if store.wakeups and not store.wakeups.answers():
        missing.append("Redis does not answer.")
    if not store.blobs.answers():
        missing.append("The artifacts' bucket does not answer.")
    if missing:
        raise Unavailable("not-ready", " ".join(missing))
    return Health(version=VERSION)


@router.get("/workers")
def list_workers(store: Db) -> Page[Worker]:
    with store.read() as session:
        items = [
            Worker.model_validate(worker).model_copy(update={"job": workers.current_job(session, worker.id)})
            for worker in workers.live(session)
        ]
    return Page(items=items, next_cursor=None)


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(request: Request) -> PlainTextResponse:
    """In Prometheus's text format."""
    return PlainTextResponse(generate_latest(request.app.state.metrics), media_type=CONTENT_TYPE_LATEST)
