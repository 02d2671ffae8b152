from typing import Annotated

from fastapi import APIRouter, Depends, Header
from fastapi.responses import StreamingResponse

from factpatch.app.api import access, job_views
from factpatch.app.api.events import EVENT_STREAM, event_stream
from factpatch.app.api.params import Caller, Db, Following, Id, OfModel, Paging
from factpatch.app.api.slow import Patient
from factpatch.app.schemas.common import Page
from factpatch.app.schemas.jobs import AnyJob, JobKind, JobStatus
from factpatch.app.store import jobs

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


@router.get("/{id}/events", response_class=StreamingResponse, responses=EVENT_STREAM)
async def follow_job(
    job: Found, streams: Following, last_event_id: Annotated[int, Header(ge=0, lt=10**9)] = 0
) -> StreamingResponse:
    """Its `status` and `progress` events from the start, then `end` with the whole job.

    A gateway that stops closes the stream without `end`. Any gateway resumes it after `Last-Event-ID`.
    If the key is revoked, the last event is `error`.
    """
    return event_stream(streams.follow(job.id, last_event_id))
