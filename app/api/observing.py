"""Gives each request an id, a line in the log and a place in the metrics."""

import logging
import re
import time
import uuid
from http import HTTPMethod

from prometheus_client import CollectorRegistry, Histogram
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from factpatch.app import logs

log = logging.getLogger(__name__)

_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)


class Observe:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._seconds = Histogram(
            "factpatch_http_request_seconds",
            "The time to answer a request, less any wait that it asked for",
            ["method", "route", "status"],
            buckets=_BUCKETS,
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        given = Headers(scope=scope).get("x-request-id", "")
        id, began, status = given if _ID.fullmatch(given) else uuid.uuid4().hex, time.monotonic(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message)["X-Request-Id"] = id
            await send(message)

        with logs.about(request=id):
            try:
                return await self._app(scope, receive, noting)
            finally:
                self._record(scope, status, time.monotonic() - began)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        # Labels come from closed sets, so that no client can make new series.
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        route, state = getattr(scope.get("route"), "path", "other"), scope.get("state", {})
        self._seconds.labels(method, route, status).observe(seconds - state.get("waited", 0))
        key = state.get("key")
        fields = {"method": method, "path": scope["path"], "status": status, "seconds": round(seconds, 4)}
        level = logging.DEBUG if method == "GET" and status < 500 else logging.INFO
        log.log(level, "%s %r: %d", method, scope["path"], status, extra=fields | {"key": key and key.name})
