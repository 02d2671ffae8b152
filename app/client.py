"""A small typed client of the HTTP API."""

import time
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from factpatch.app.addresses import is_loopback
from factpatch.app.errors import Invalid, Problem, Unavailable, describe
from factpatch.app.schemas.audits import AuditRequest, AuditResult
from factpatch.app.schemas.common import Page, ProblemDetails
from factpatch.app.schemas.edits import EditRequest, EditResult
from factpatch.app.schemas.jobs import AnyJob, Job
from factpatch.app.schemas.models import Model, Registration, Revision, Rollback, RollbackResult
from factpatch.app.schemas.openai import (
    ChatCompletion,
    ChatRequest,
    CompletionRequest,
    OpenAIErrorReply,
    TextCompletion,
)
from factpatch.models.specs.checkpoints import CheckpointInfo

Shape = TypeVar("Shape", bound=BaseModel)
Result = TypeVar("Result")

_POLL_SECONDS = 0.25
_TIMEOUT = httpx.Timeout(1000, connect=5)


class Client:
    """Slow requests return their job at once; `wait` returns its result. Every error is a `Problem`."""

    def __init__(self, url: str) -> None:
        try:
            base = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise Invalid("bad-url", f"{url!r} is not a URL: {error}") from error
        self._http = httpx.Client(base_url=base, timeout=_TIMEOUT, trust_env=not is_loopback(base.host))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def register(self, request: Registration) -> Job[CheckpointInfo]:
        return self._call(Job[CheckpointInfo], "POST", "/models", request)

    def models(self) -> Iterator[Model]:
        return self._pages(Page[Model], "/models")

    def model(self, name: str) -> Model:
        return self._call(Model, "GET", _path("models", name))

    def retire(self, name: str) -> Model:
        return self._call(Model, "DELETE", _path("models", name))

    def revisions(self, name: str) -> Iterator[Revision]:
        return self._pages(Page[Revision], _path("models", name, "revisions"))

    def rollback(self, name: str, request: Rollback) -> Job[RollbackResult]:
        return self._call(Job[RollbackResult], "POST", _path("models", name, "rollback"), request)

    def edit(self, request: EditRequest) -> Job[EditResult]:
        return self._call(Job[EditResult], "POST", "/edits", request)

    def stored_edit(self, id: str) -> Job[EditResult]:
        return self._call(Job[EditResult], "GET", _path("edits", id))

    def audit(self, request: AuditRequest) -> Job[AuditResult]:
        return self._call(Job[AuditResult], "POST", "/audit", request)

    def complete(self, request: CompletionRequest) -> TextCompletion:
        return self._call(TextCompletion, "POST", "/v1/completions", request)

    def chat(self, request: ChatRequest) -> ChatCompletion:
        return self._call(ChatCompletion, "POST", "/v1/chat/completions", request)

    def jobs(self) -> Iterator[AnyJob]:
        return self._pages(Page[AnyJob], "/jobs")

    def job(self, id: str) -> AnyJob:
        return self._call(AnyJob, "GET", _path("jobs", id))

    def cancel(self, id: str) -> AnyJob:
        return self._call(AnyJob, "POST", _path("jobs", id, "cancel"))

    def wait(self, job: Job[Result], watch: Callable[[Job[Result]], None] | None = None) -> Result:
        """Shows `watch` each state of the job until it ends. Raises if it fails or is cancelled."""
        while job.active:
            if watch:
                watch(job)
            time.sleep(_POLL_SECONDS)
            job = self._call(type(job), "GET", _path("jobs", job.id))
        if job.result is None:
            raise Problem.of(job.error or describe(409, "cancelled", f"Job {job.id} was cancelled."))
        return job.result

    def _pages(self, shape: type[Page[Shape]], path: str) -> Iterator[Shape]:
        page = self._call(shape, "GET", path)
        yield from page.items
        while page.next_cursor:
            page = self._call(shape, "GET", path, cursor=page.next_cursor)
            yield from page.items

    def _call(
        self, shape: type[Shape], method: str, path: str, body: BaseModel | None = None, **query: Any
    ) -> Shape:
        content = body and body.model_dump(mode="json", exclude_unset=True)
        try:
            reply = self._http.request(method, path, json=content, params=query)
        except httpx.TransportError as error:
            detail = f"No answer from {self._http.base_url} ({error}). Is `factpatch serve` running there?"
            raise Unavailable("unreachable", detail) from error
        try:
            if reply.is_success:
                return shape.model_validate_json(reply.content)
            raise Problem.of(_details(path, reply))
        except ValidationError as error:
            detail = f"{self._http.base_url} answered {reply.status_code}, but not as factpatch does."
            raise Unavailable("unreadable-reply", detail) from error


def _path(*parts: str) -> str:
    return "".join(f"/{quote(part, safe='', errors='replace')}" for part in parts)


def _details(path: str, reply: httpx.Response) -> ProblemDetails:
    if not path.startswith("/v1/"):
        return ProblemDetails.model_validate_json(reply.content)
    error = OpenAIErrorReply.model_validate_json(reply.content).error
    return describe(reply.status_code, error.code, error.message)
