"""The client's HTTP: typed replies, pages and downloads. Every error is a `Problem`."""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from factpatch.app.addresses import is_loopback
from factpatch.app.errors import Invalid, Problem, Unavailable, describe
from factpatch.app.schemas.common import Page, ProblemDetails
from factpatch.app.schemas.openai import OpenAIErrorReply

Shape = TypeVar("Shape", bound=BaseModel)
Item = TypeVar("Item")

_TIMEOUT = httpx.Timeout(1000, connect=5)


def path(*parts: object) -> str:
    return "".join(f"/{quote(str(part), safe='', errors='replace')}" for part in parts)


class Connection:
    def __init__(self, url: str, key: str | None) -> None:
        try:
            base = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise Invalid("bad-url", f"{url!r} is not a URL: {error}") from error
        if key and not (key.isascii() and key.isprintable()):
            raise Invalid("bad-key", "The API key has a character that no key has. Copy it again.")
        headers = {"Authorization": f"Bearer {key.strip()}"} if key else {}
        self._http = httpx.Client(
            base_url=base, headers=headers, timeout=_TIMEOUT, trust_env=not is_loopback(base.host)
        )

    def close(self) -> None:
        self._http.close()

    def get(self, shape: type[Shape], path: str, **query: Any) -> Shape:
        return self.call(shape, "GET", path, params={k: v for k, v in query.items() if v is not None})

    def wait(self, shape: type[Shape], path: str, seconds: int) -> Shape:
        return self.call(shape, "GET", path, headers={"Prefer": f"wait={seconds}"})

    def post(
        self, shape: type[Shape], path: str, body: BaseModel | None = None, key: str | None = None
    ) -> Shape:
        return self.call(shape, "POST", path, body, headers={"Idempotency-Key": key} if key else None)

    def upload(self, shape: type[Shape], path: str, file: Path, **form: Any) -> Shape:
        with _naming(file), file.open("rb") as content:
            fields = {name: value for name, value in form.items() if value is not None}
            name = file.name.encode(errors="replace").decode()
            return self.call(shape, "POST", path, data=fields, files={"file": (name, content)})

    def pages(self, shape: type[Page[Item]], path: str, **query: Any) -> Iterator[Item]:
        page = self.get(shape, path, **query)
        yield from page.items
        while page.next_cursor:
            page = self.get(shape, path, **query, cursor=page.next_cursor)
            yield from page.items

    def call(
        self, shape: type[Shape], method: str, path: str, body: BaseModel | None = None, **sent: Any
    ) -> Shape:
        if body is not None:
            sent["json"] = body.model_dump(mode="json", exclude_unset=True)
        with self._reply(method, path, **sent) as reply:
            return shape.model_validate_json(reply.read())

    def save(self, path: str, to: Path, sha256: str | None = None, **query: Any) -> None:
        """The file appears whole or not at all."""
        partial, digest = to.with_name(f".{uuid.uuid4().hex}.part"), hashlib.sha256()
        with _naming(to):
            try:
                with self._reply("GET", path, params=query) as reply, partial.open("wb") as file:
                    for chunk in reply.iter_bytes():
                        digest.update(chunk)
                        file.write(chunk)
                if sha256 not in (None, digest.hexdigest()):
                    raise Unavailable("damaged-download", "The download has the wrong SHA-256. Try again.")
                partial.replace(to)
            finally:
                partial.unlink(missing_ok=True)

    @contextmanager
    def _reply(self, method: str, path: str, **sent: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **sent) as reply:
                if not reply.is_success:
                    raise Problem.of(_details(path, reply))
                yield reply
        except httpx.TransportError as error:
            detail = f"No answer from {self._http.base_url} ({error}). Is `factpatch serve` running there?"
            raise Unavailable("unreachable", detail) from error
        except ValidationError as error:
            detail = f"{self._http.base_url} answered {reply.status_code}, but not as factpatch does."
            raise Unavailable("unreadable-reply", detail) from error


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Invalid("io-error", f"Cannot use {file}: {error.strerror}.") from error


def _details(path: str, reply: httpx.Response) -> ProblemDetails:
    if not path.startswith("/v1/"):
        return ProblemDetails.model_validate_json(reply.read())
    error = OpenAIErrorReply.model_validate_json(reply.read()).error
    return describe(reply.status_code, error.code, error.message)
