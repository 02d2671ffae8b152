"""Keeps web pages from using a browser to reach the service: by DNS rebinding, or across origins."""

from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from factpatch.app.addresses import is_loopback
from factpatch.app.api import problems
from factpatch.app.errors import Forbidden


class Guard:
    def __init__(self, app: ASGIApp, hosts: Iterable[str]) -> None:
        self._app = app
        self._hosts = {host.lower() for host in hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope)) if scope["type"] == "http" else None
        answer = problems.reply(scope["path"], refusal.details) if refusal else self._app
        await answer(scope, receive, send)

    def _refusal(self, headers: Headers) -> Forbidden | None:
        authority, origin = headers.get("host", "").lower(), headers.get("origin")
        host = _hostname(authority)
        if not is_loopback(host) and host not in self._hosts:
            detail = f"The host {host!r} is not allowed. Use localhost, or add it to FACTPATCH_ALLOWED_HOSTS."
            return Forbidden("bad-host", detail)
        if origin is not None and origin.lower() not in (f"http://{authority}", f"https://{authority}"):
            return Forbidden("bad-origin", f"Pages from {origin!r} may not call this service.")
        return None


def _hostname(authority: str) -> str:
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""
