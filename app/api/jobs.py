import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, Header
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent

from factpatch.app.api import access, job_views
from factpatch.app.api.params import Caller, Db, Id, OfModel, Paging
from factpatch.app.api.slow import POLL_SECONDS
from factpatch.app.schemas.common import Page
from factpatch.app.schemas.jobs import AnyJob, JobEvent, JobKind, JobStatus
from factpatch.app.store import jobs
from factpatch.app.store.db import Store

router = APIRouter(prefix="/jobs", tags=["jobs"])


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


@router.get("/{id}")
def get_job(id: Id, store: Db) -> AnyJob:
    return job_views.read(AnyJob, store, id)


@router.post("/{id}/cancel")
def cancel_job(id: Id, store: Db, key: Caller) -> AnyJob:
    """A queued job ends at once, a running one at its next step. Neither leaves a revision."""
    with store.transition() as session:
        access.demand(key, *access.CANCELLING.get(jobs.get(session, id).kind, ("admin",)))
        return job_views.show(AnyJob, session, jobs.cancel_by_id(session, id))


@router.get("/{id}/events", response_class=EventSourceResponse)
async def follow_job(
    job: Annotated[AnyJob, Depends(get_job)],
    store: Db,
    last_event_id: Annotated[int, Header(ge=0, lt=10**9)] = 0,
) -> AsyncIterator[ServerSentEvent]:
    """Its `status` and `progress` events from the start, then `end` with the whole job."""
    while True:
        # The job is read before its events, so none is missed when it has just ended.
        for event in await run_in_threadpool(_events, store, job.id, last_event_id):
            last_event_id = event.number
            yield ServerSentEvent(
                event="progress" if event.progress else "status", id=str(event.number), data=event
            )
        if not job.active:
            yield ServerSentEvent(event="end", data=job)
            return
        await asyncio.sleep(POLL_SECONDS)
        job = await run_in_threadpool(get_job, job.id, store)


def _events(store: Store, id: str, after: int) -> list[JobEvent]:
    with store.read() as session:
        return [JobEvent.model_validate(event) for event in jobs.events(session, id, after)]
