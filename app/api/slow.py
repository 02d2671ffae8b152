"""What every request that makes a job shares: Idempotency-Key, Prefer: wait, and the 202."""

import hashlib
import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Header, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel
from sqlalchemy.orm import Session

from factpatch.app.api import access, job_views
from factpatch.app.api.job_views import Shape
from factpatch.app.api.params import Author, Config, Db
from factpatch.app.api.problems import OUTAGES, Responses
from factpatch.app.api.watching import Watcher
from factpatch.app.schemas.common import T
from factpatch.app.store import jobs, limits
from factpatch.app.store.db import Store
from factpatch.app.store.tables import JobRow

log = logging.getLogger(__name__)

Body = TypeVar("Body", bound=BaseModel)

_HANG_UP_SECONDS = 2
_WAIT = re.compile(r'(?:^|,)\s*wait\s*=\s*"?([0-9]{1,9})', re.IGNORECASE)


def when_finished(shape: type[Any]) -> Responses:
    return {200: {"model": shape, "description": "The job has ended"}}


@dataclass
class Patience:
    store: Store
    watcher: Watcher
    request: Request
    deadline: float

    @property
    def remains(self) -> bool:
        return not self.watcher.closed and time.monotonic() < self.deadline

    async def outlast(self, job: Shape) -> Shape:
        """The job when it has ended, or as it is when the time is up or the gateway stops."""
        if not job.active or not self.remains:
            return job
        began = time.monotonic()
        async with self.watcher.watching(job.id) as watch:
            while job.active and self.remains:
                if await watch.news(min(self.deadline - time.monotonic(), _HANG_UP_SECONDS)):
                    job = await self._again(job)
                elif await self.request.is_disconnected():
                    break
        self.request.state.waited = time.monotonic() - began
        return await self._again(job) if job.active else job

    async def _again(self, job: Shape) -> Shape:
        # The job is accepted, so an outage must not turn the reply into an error.
        with suppress(*OUTAGES):
            return await run_in_threadpool(job_views.read, type(job), self.store, job.id)
        return job


async def _patience(
    request: Request,
    prefer: Annotated[
        str | None, Header(description="`wait=N` holds the reply until the job ends or N seconds pass.")
    ] = None,
) -> Patience:
    wait, state = _WAIT.search(prefer or ""), request.app.state
    return Patience(state.store, state.watcher, request, time.monotonic() + (int(wait[1]) if wait else 0))


Patient = Annotated[Patience, Depends(_patience)]


@dataclass
class Submission:
    store: Db
    settings: Config
    author: Author
    request: Request
    response: Response
    patience: Patient
    idempotency_key: Annotated[
        str | None,
        Header(min_length=1, max_length=255, description="A retry with the same key gets the same job."),
    ] = None

    async def accept(self, shape: type[Shape], body: BaseModel, submit: Callable[[Session], JobRow]) -> Shape:
        return await self.accept_prepared(shape, body, lambda *_: None, lambda session, _: submit(session))

    async def accept_prepared(
        self,
        shape: type[Shape],
        body: Body,
        prepare: Callable[[Store, Body], T],
        submit: Callable[[Session, T], JobRow],
    ) -> Shape:
        """`submit` holds up all other writes, so what is slow, such as reading a dataset, is `prepare`'s."""
        job = await self.patience.outlast(await run_in_threadpool(self._store, shape, body, prepare, submit))
        self.response.status_code = 202 if job.active else 200
        self.response.headers["Location"] = f"/jobs/{job.id}"
        return access.within_scopes(self.request.state.key, job)

    def _store(
        self,
        shape: type[Shape],
        body: Body,
        prepare: Callable[[Store, Body], T],
        submit: Callable[[Session, T], JobRow],
    ) -> Shape:
        key = self.idempotency_key
        asked = f"{self.request.url.path} {self.request.headers.get('if-match')} {body.model_dump_json()}"
        fingerprint = hashlib.sha256(asked.encode()).hexdigest()
        with self.store.read() as session:
            if key and (earlier := jobs.replayed(session, key, fingerprint)):
                return job_views.show(shape, session, earlier)
        prepared = prepare(self.store, body)
        with self.store.transition(self.author) as session:
            # The first try may have arrived meanwhile.
            job = jobs.replayed(session, key, fingerprint) if key else None
            if job is None:
                job = submit(session, prepared)
                job.idempotency_key, job.fingerprint = key, fingerprint
                limits.check_queue(session, job, self.settings.max_queued)
            # Whatever is asked before the commit delays the worker.
            shown = (job_views.sketch if self.patience.remains else job_views.show)(shape, session, job)
        log.info("Job %s (%s) is accepted", job.id, job.kind, extra={"job": job.id})
        return shown


Slow = Annotated[Submission, Depends()]
