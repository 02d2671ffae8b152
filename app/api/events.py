"""A job's events as a stream. All streams at one place in a job share each reading of it."""

import asyncio
from collections.abc import AsyncIterator
from typing import NamedTuple
from weakref import WeakValueDictionary

from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from fastapi.sse import format_sse_event

from factpatch.app.api import job_views
from factpatch.app.api.problems import OUTAGES, Responses
from factpatch.app.api.watching import Watcher
from factpatch.app.schemas.jobs import ACTIVE, AnyJob, JobEvent
from factpatch.app.store import jobs
from factpatch.app.store.db import Store

_RETRY_SECONDS = 1
_PING_SECONDS = 15
EVENT_STREAM: Responses = {200: {"content": {"text/event-stream": {}}}}


def event_stream(events: AsyncIterator[str | bytes]) -> StreamingResponse:
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(events, 200, headers, "text/event-stream")


class _News(NamedTuple):
    text: bytes
    last: int
    """The number of its last event."""
    ended: bool


class Streams:
    def __init__(self, store: Store, watcher: Watcher) -> None:
        self._store = store
        self._watcher = watcher
        self._readings = WeakValueDictionary[tuple[str, int, int], asyncio.Task[_News]]()

    async def follow(self, job: str, after: int) -> AsyncIterator[bytes]:
        async with self._watcher.watching(job, every_event=True) as watch:
            while True:
                reading, patience = self._reading(job, after, watch.events), _PING_SECONDS
                try:
                    text, after, ended = await asyncio.shield(reading)
                except OUTAGES:
                    text, ended, patience = b"", False, _RETRY_SECONDS
                yield text or format_sse_event(comment="ping")
                if ended:
                    return
                if self._watcher.closed:
                    yield format_sse_event(comment="The gateway is stopping.", retry=_RETRY_SECONDS * 1000)
                    return
                await watch.news(patience)

    def _reading(self, job: str, after: int, known: int) -> asyncio.Task[_News]:
        """One that began when the job had `known` events or more. It lasts while a stream refers to it."""
        reading = self._readings.get((job, after, known))
        if reading is None or (reading.done() and reading.exception()):
            reading = asyncio.create_task(run_in_threadpool(_news, self._store, job, after))
            self._readings[job, after, known] = reading
        return reading


def _news(store: Store, id: str, after: int) -> _News:
    """The job is read before its events, so none is missed when it has just ended."""
    with store.read() as session:
        job = jobs.get(session, id)
        events = [JobEvent.model_validate(event) for event in jobs.events(session, id, after)]
        ended = None if job.status in ACTIVE else job_views.show(AnyJob, session, job)
    texts = [
        format_sse_event(
            event="progress" if event.progress else "status",
            id=str(event.number),
            data_str=event.model_dump_json(),
        )
        for event in events
    ]
    if ended:
        texts.append(format_sse_event(event="end", data_str=ended.model_dump_json()))
    return _News(b"".join(texts), events[-1].number if events else after, ended is not None)
