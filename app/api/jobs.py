from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Header
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent

from factpatch.app.api import access, job_views
from factpatch.app.api.params import Caller, Db, Id, OfModel, Paging, Watching
from factpatch.app.api.problems import OUTAGES
from factpatch.app.api.slow import Patient
from factpatch.app.schemas.common import Page
from factpatch.app.schemas.jobs import ACTIVE, AnyJob, JobEvent, JobKind, JobStatus
from factpatch.app.store import jobs
from factpatch.app.store.db import Store

router = APIRouter(prefix="/jobs", tags=["jobs"])

_RETRY_SECONDS = 1


@router.get("")
def list_jobs(
    store: Db,
    window: Paging,
    model: OfModel = None,
    kind: JobKind | None = None,
    status: JobStatus | None = None,
) -> Page[AnyJob]:
    """Newest first."""
    return job_views.read_page(AnyJob, store, jobs.matching(model=model, kind=kind, status=status), window)


def _job(id: Id, store: Db) -> AnyJob:
    return job_views.read(AnyJob, store, id)


Found = Annotated[AnyJob, Depends(_job)]


@router.get("/{id}")
async def get_job(job: Found, patience: Patient) -> AnyJob:
    return await patience.outlast(job)


@router.post("/{id}/cancel")
def cancel_job(id: Id, store: Db, key: Caller) -> AnyJob:
    """A queued job ends at once, a running one at its next step. Neither leaves a revision."""
    with store.transition() as session:
        access.demand(key, *access.CANCELLING.get(jobs.get(session, id).kind, ("admin",)))
        return job_views.show(AnyJob, session, jobs.cancel_by_id(session, id))


@router.get("/{id}/events", response_class=EventSourceResponse)
async def follow_job(
    job: Found,
    store: Db,
    watcher: Watching,
    last_event_id: Annotated[int, Header(ge=0, lt=10**9)] = 0,
) -> AsyncIterator[ServerSentEvent]:
    """Its `status` and `progress` events from the start, then `end` with the whole job.

    A gateway that stops closes the stream without `end`. Any gateway resumes it after `Last-Event-ID`.
    """
    async with watcher.watching(job.id, every_event=True) as watch:
        while True:
            patience: float | None = _RETRY_SECONDS
            with suppress(*OUTAGES):
                events, ended = await run_in_threadpool(_news, store, job.id, last_event_id)
                for event in events:
                    last_event_id = event.number
                    name = "progress" if event.progress else "status"
                    yield ServerSentEvent(event=name, id=str(event.number), data=event)
                if ended:
                    yield ServerSentEvent(event="end", data=ended)
                    return
                patience = None
            if watcher.closed:
                yield ServerSentEvent(comment="The gateway is stopping.", retry=_RETRY_SECONDS * 1000)
                return
            await watch.news(patience)


def _news(store: Store, id: str, after: int) -> tuple[list[JobEvent], AnyJob | None]:
    """The job is read before its events, so none is missed when it has just ended."""
    with store.read() as session:
        job = jobs.get(session, id)
        events = [JobEvent.model_validate(event) for event in jobs.events(session, id, after)]
        return events, None if job.status in ACTIVE else job_views.show(AnyJob, session, job)
