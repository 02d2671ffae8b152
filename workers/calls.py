"""One request to an endpoint: its retries, and its failures in words that never hold the key."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import httpx

from factpatch.app.errors import Problem
from factpatch.app.schemas.endpoints import Endpoint
from factpatch.models.progress import Progress

_PAUSES = (0.5, 2, 8)
_LONGEST_PAUSE = 300


class EndpointFailed(Problem):
    status = 502


class NotUnderstood(EndpointFailed):
    """The endpoint may take the same request in a plainer form."""


@dataclass(frozen=True)
class Calls:
    endpoint: Endpoint
    http: httpx.Client
    progress: Progress

    @contextmanager
    def reply(self, path: str, **fields: Any) -> Iterator[Any]:
        """The reply's JSON. If the block does not find in it what it reads, the endpoint has failed."""
        reply = self._post(path, {"model": self.endpoint.model, **fields})
        try:
            yield reply.json()
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
            raise self.failed(
                f"answered /{path.lstrip('./')} without the fields that were asked for."
            ) from error

    def failed(self, cause: str, kind: type[EndpointFailed] = EndpointFailed) -> Problem:
        return kind("endpoint-failed", self._keyless(f"The endpoint for {self.endpoint.model} {cause}"))

    def _keyless(self, text: str) -> str:
        key = self.endpoint.api_key
        return text.replace(key, "…") if key else text

    def _post(self, path: str, body: dict[str, Any]) -> httpx.Response:
        for pause in (*_PAUSES, None):
            try:
                reply = self.http.post(path, json=body)
            except httpx.TransportError as error:
                cause, asked = f"does not answer ({type(error).__name__}).", 0.0
            else:
                if reply.is_success:
                    return reply
                status, asked = reply.status_code, _seconds(reply.headers.get("retry-after", ""))
                # The body of a 401 may quote the key.
                said = "" if status in (401, 403) else f" {self._keyless(reply.text)[:300]!r}"
                cause = f"answered {status}.{said}"
                if status != 429 and status < 500:
                    raise self.failed(cause, NotUnderstood if status in (400, 422) else EndpointFailed)
            if asked > _LONGEST_PAUSE:
                raise self.failed(
                    f"{cause} It asks for a pause of {asked:,.0f} seconds, and a job waits for "
                    f"{_LONGEST_PAUSE} at most. Send the request again later."
                )
            if pause is not None:
                self._wait(max(pause, asked))
        raise self.failed(cause)

    def _wait(self, seconds: float) -> None:
        """A second at a time, so that the job can be cancelled and does not seem to have stalled."""
        for done in range(math.ceil(seconds)):
            self.progress("waiting for the endpoint", done, math.ceil(seconds))
            time.sleep(min(1, seconds - done))


def _seconds(retry_after: str) -> float:
    """The header is a number of seconds or a date. One that is neither asks for no pause."""
    with suppress(ValueError):
        return max(0, float(retry_after))
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(retry_after):
            return mktime_tz(date) - time.time()
    return 0
