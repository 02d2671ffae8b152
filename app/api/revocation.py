"""Ends the open requests of a key that is revoked: streams, waits, uploads and downloads alike."""

import asyncio
from contextlib import suppress

from anyio import CancelScope
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import format_sse_event
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from factpatch.app.api import access, problems
from factpatch.app.errors import Unauthorized
from factpatch.app.schemas.keys import Key
from factpatch.app.store import keys
from factpatch.app.store.db import Store

_CHECK_SECONDS = 1
_ENDED = Unauthorized(
    "bad-key",
    "This request no longer has a valid API key, so it was ended. A job that it started goes on.",
)


class Revocation:
    """One query a second serves all open requests. The first key ends those that came without one."""

    def __init__(self, app: ASGIApp, store: Store) -> None:
        self._app = app
        self._store = store
        self._open: dict[CancelScope, Key | None] = {}
        self._checking: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or access.is_public(scope["path"]):
            return await self._app(scope, receive, send)
        headers: Headers | None = None
        complete = False

        async def noting(message: Message) -> None:
            nonlocal headers, complete
            await send(message)
            if message["type"] == "http.response.start":
                headers = Headers(raw=message["headers"])
            else:
                complete = not message.get("more_body")

        with CancelScope() as request:
            self._open[request] = scope["state"]["key"]
            if self._checking is None or self._checking.done():
                self._checking = asyncio.create_task(self._check())
            try:
                await self._app(scope, receive, noting)
            finally:
                del self._open[request]
        if not request.cancelled_caught or complete:
            return None
        refusal = problems.reply(scope["path"], _ENDED.details)
        if headers is None:
            await refusal(scope, receive, send)
        elif headers.get("content-type", "").startswith("text/event-stream"):
            event = format_sse_event(event="error", data_str=bytes(refusal.body).decode())
            await send({"type": "http.response.body", "body": event})
        # Any other reply is left unfinished, and the server closes its connection.
        return None

    async def _check(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            # Taken before the keys are read, or one that was made meanwhile would count as unknown.
            if not (requests := dict(self._open)):
                return
            with suppress(*problems.OUTAGES):
                allowed = await run_in_threadpool(self._allowed)
                for request, key in requests.items():
                    if (key and key.name) not in allowed:
                        request.cancel()

    def _allowed(self) -> set[str | None]:
        with self._store.read() as session:
            known = keys.listed(session)
        return {key.name for key in known if not key.revoked_at} if known else {None}
