"""Limits on the size of a body and on the rate of requests."""

import time
from collections import OrderedDict

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from factpatch.app.api import access, problems
from factpatch.app.errors import Busy
from factpatch.app.settings import Settings

_BURST_SECONDS = 10
_PROBES = ("/healthz", "/readyz")

_PUBLIC_MB = 0.01
# Room for the longest note, with every character escaped.
_USUAL_MB = 2
_LARGE_BODIES = {
    "upload_dataset": "max_upload_mb",
    "import_bundle": "max_upload_mb",
    "create_edit": "max_body_mb",
    "create_audit": "max_body_mb",
    "create_scan": "max_body_mb",
    "create_evaluation": "max_body_mb",
    "create_test": "max_body_mb",
    "put_suite": "max_body_mb",
    "train_detector": "max_body_mb",
    "train_hypernetwork": "max_body_mb",
    "complete": "max_body_mb",
    "chat": "max_body_mb",
    "respond": "max_body_mb",
}
"""The routes that take files or lists, and the setting that limits each."""


class BodyLimit:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        declared, read = int(Request(scope).headers.get("content-length", 0)), 0

        def check(size: int) -> None:
            megabytes, remedy = self._limit(scope)
            # FastAPI turns any other error in reading a body into a 400.
            if size > megabytes * 2**20:
                raise HTTPException(413, f"The request's body may have {megabytes:g} MB. {remedy}")

        async def counting() -> Message:
            nonlocal read
            check(declared)
            message = await receive()
            read += len(message.get("body", b""))
            check(read)
            return message

        return await self._app(scope, counting, send)

    def _limit(self, scope: Scope) -> tuple[float, str]:
        """The route is known by the time that it reads its body."""
        if setting := _LARGE_BODIES.get(getattr(scope.get("route"), "name", "")):
            remedy = f"Send less at once, or raise FACTPATCH_{setting.upper()}."
            return getattr(self._settings, setting), remedy
        usual = _PUBLIC_MB if access.is_public(scope["path"]) else _USUAL_MB
        return min(usual, self._settings.max_body_mb), "Send less."


class RateLimit:
    """For each key, or each address where there is none. Every gateway counts for itself."""

    def __init__(self, app: ASGIApp, per_second: float) -> None:
        self._app = app
        self._per_second = per_second
        # When each caller's requests so far would all have been due, least recently allowed first.
        self._due: OrderedDict[tuple[str, str], float] = OrderedDict()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope["type"] == "http" and scope["path"] not in _PROBES and not self._allows(Request(scope)):
            detail = f"At most {self._per_second:g} requests a second are answered. Send them more slowly."
            answer = problems.reply(scope["path"], Busy("rate-limited", detail).details)
        await answer(scope, receive, send)

    def _allows(self, request: Request) -> bool:
        now, key = time.monotonic(), request.state.key
        caller = ("key", key.name) if key else ("address", request.client.host if request.client else "")
        while self._due and next(iter(self._due.values())) <= now:
            self._due.popitem(last=False)
        due = max(now, self._due.get(caller, now))
        if due - now >= _BURST_SECONDS:
            return False
        self._due[caller] = due + 1 / self._per_second
        self._due.move_to_end(caller)
        return True
