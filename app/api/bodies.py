"""Long JSON bodies are refused before their facts are looked at, and validated without holding up others."""

import json
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute

from factpatch.app.api import access
from factpatch.app.errors import Invalid
from factpatch.app.store import jobs, limits

# No shorter body can pass a limit, and it is validated in milliseconds.
_LONG = 2**16


class _Validated(Request):
    def __init__(self, request: Request, content: bytes, value: Any) -> None:
        super().__init__(request.scope, request.receive)
        self._content, self._value = content, value

    async def body(self) -> bytes:
        return self._content

    async def json(self) -> Any:
        return self._value


class Bulky(APIRoute):
    """For routes that queue a job with many facts. FastAPI would validate them on the event loop."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle: Callable[[Request], Awaitable[Response]] = super().get_route_handler()

        async def early(request: Request) -> Response:
            is_json = request.headers.get("content-type", "").startswith("application/json")
            if self.body_field and is_json and len(content := await request.body()) > _LONG:
                access.check(request)
                request = await run_in_threadpool(self._validated, request, content)
            return await handle(request)

        return early

    def _validated(self, request: Request, content: bytes) -> Request:
        assert self.body_field
        if self.status_code == 202:
            _demand_room(request)
        # FastAPI says what is wrong with a body that is not JSON.
        with suppress(ValueError):
            try:
                limits.check_request(fields := json.loads(content))
            except RecursionError:
                raise Invalid("invalid-request", "The body is nested too deeply.", field="body") from None
            value, errors = self.body_field.validate(fields, loc=("body",))
            if errors:
                raise RequestValidationError(errors)
            return _Validated(request, content, value)
        return request


def _demand_room(request: Request) -> None:
    key = request.headers.get("idempotency-key")
    with request.app.state.store.read() as session:
        if not (key and session.scalar(jobs.matching(idempotency_key=key))):
            limits.check_room(session, request.app.state.settings.max_queued)
