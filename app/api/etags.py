"""Lets a client that polls be told, without a body, that nothing has changed."""

import hashlib

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class ETags:
    """Weak ones, since `If-Match` takes a revision's number and never these."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "GET":
            return await self._app(scope, receive, send)
        known = {
            tag.strip().removeprefix("W/") for tag in Headers(scope=scope).get("if-none-match", "").split(",")
        }
        held: list[Message] = []

        async def tagging(message: Message) -> None:
            if message["type"] == "http.response.start" and _is_plain_json(message):
                held.append(message)
                return
            if held:
                start = held.pop()
                if "body" in message and not message.get("more_body"):
                    _tag(start, message, known)
                await send(start)
            await send(message)

        return await self._app(scope, receive, tagging)


def _is_plain_json(start: Message) -> bool:
    headers = Headers(raw=start["headers"])
    return (
        start["status"] == 200 and headers.get("content-type") == "application/json" and "etag" not in headers
    )


def _tag(start: Message, body: Message, known: set[str]) -> None:
    tag, headers = f'"{hashlib.sha256(body["body"]).hexdigest()[:32]}"', MutableHeaders(scope=start)
    headers["ETag"], headers["Cache-Control"] = f"W/{tag}", "private, no-cache"
    if known & {tag, "*"}:
        start["status"], body["body"] = 304, b""
        del headers["content-length"]
