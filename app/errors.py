"""The service's errors. Each becomes problem details, in a reply or on a failed job."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any, Self

from pydantic import JsonValue, ValidationError

from factpatch.app.schemas.common import FieldError, ProblemDetails


class Problem(Exception):
    """The message is for the person who asked, and names the remedy."""

    status = 500

    def __init__(
        self,
        code: str,
        detail: str,
        *,
        field: str | None = None,
        value: JsonValue = None,
        limit: JsonValue = None,
    ) -> None:
        super().__init__(detail)
        errors = [FieldError(field=field, message=detail, value=value, limit=limit)] if field else []
        self.details = describe(self.status, code, detail, errors)

    @classmethod
    def of(cls, details: ProblemDetails) -> Self:
        """The problem that another process reported."""
        problem = cls(details.code, details.detail)
        problem.details = details
        return problem


class Unauthorized(Problem):
    status = 401


class Forbidden(Problem):
    status = 403


class NotFound(Problem):
    status = 404


class Conflict(Problem):
    status = 409


class Gone(Problem):
    status = 410


class PreconditionFailed(Problem):
    status = 412


class Invalid(Problem):
    status = 422


class Busy(Problem):
    status = 429


class Unavailable(Problem):
    status = 503


class Unreachable(Unavailable):
    """The artifacts' server does not answer, which is no fault of the work."""


class DiskFull(Problem):
    status = 507


def describe(status: int, code: str, detail: str, errors: list[FieldError] | None = None) -> ProblemDetails:
    title = HTTPStatus(status).phrase
    return ProblemDetails(title=title, status=status, code=code, detail=detail, errors=errors or [])


def message_of(error: Mapping[str, Any]) -> str:
    """What one of pydantic's errors says, without the label that it puts before a validator's words."""
    return str(error["msg"]).removeprefix("Value error, ")


@contextmanager
def refusing(field: str) -> Iterator[None]:
    """For the validation of what a request names. The field is blamed where pydantic blames none."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or field
        raise Invalid("invalid-request", f"{field}: {message_of(first)}", field=field) from error
