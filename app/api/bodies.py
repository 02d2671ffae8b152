"""Long JSON bodies are refused before their facts are looked at, and validated without holding up others."""

import json
from collections.abc import Awaitable, Callable, Coroutine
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


class _Parsed(Request):
    """It holds the validated body, or the error of one that is not JSON, which FastAPI then words."""

    def __init__(self, request: Request, content: bytes, value: Any) -> None:
        super().__init__(request.scope, request.receive)
        self._content, self._value = content, value

    async def body(self) -> bytes:
        return self._content

    async def json(self) -> Any:
        if isinstance(self._value, ValueError):
            raise self._value
        return self._value


class BodyRoute(APIRoute):
    """For every router that takes JSON. FastAPI would parse it on the event loop, for any key."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle: Callable[[Request], Awaitable[Response]] = super().get_route_handler()

        async def early(request: Request) -> Response:
            if self.body_field:
                access.check(request)
                media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
                if media_type.endswith("json") and len(content := await request.body()) > _LONG:
                    request = await run_in_threadpool(self._parsed, request, content)
            return await handle(request)

        return early

    def _parsed(self, request: Request, content: bytes) -> Request:
        assert self.body_field
        queues = self.status_code == 202
        if queues:
            _demand_room(request)
        try:
            # Other threads get no turn while C code runs, but they do in a hook.
            fields = json.loads(content, object_hook=lambda value: value)
            if queues:
                limits.check_request(fields)
        except RecursionError:
            raise Invalid("invalid-request", "The body is nested too deeply.", field="body") from None
        except ValueError as error:
            return _Parsed(request, content, error)
        value, errors = self.body_field.validate(fields, loc=("body",))
        if errors:
            raise RequestValidationError(errors)
        return _Parsed(request, content, value)


def _demand_room(request: Request) -> None:
    key = request.headers.get("idempotency-key")
    with request.app.state.store.read() as session:
        if not (key and session.scalar(jobs.matching(idempotency_key=key))):
            limits.check_room(session, request.app.state.settings.max_queued)
