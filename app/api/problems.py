"""Every error as problem details, or under /v1 in OpenAI's shape."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import JsonValue
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as NoConnection
from starlette.exceptions import HTTPException

from factpatch.app.errors import Problem, describe, message_of
from factpatch.app.schemas.common import FieldError, ProblemDetails
from factpatch.app.schemas.openai import OpenAIError, OpenAIErrorReply
from factpatch.app.store import engine
from factpatch.app.store.folder import is_full

MEDIA_TYPE = "application/problem+json"
Responses = dict[int | str, dict[str, Any]]
OUTAGES = (OperationalError, NoConnection)

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "5"}}
_MOST_ERRORS = 100
_ERRORS_IN_DETAIL = 3
_LONGEST_VALUE = 200
_LIMITS = ("ge", "gt", "le", "lt", "min_length", "max_length", "expected", "pattern")


def declared(shape: type, media_type: str) -> Responses:
    """The errors of a router, for OpenAPI."""
    content = {media_type: {"schema": {"$ref": f"#/components/schemas/{shape.__name__}"}}}
    return {
        "4XX": {"model": shape, "content": content, "description": "The request cannot be done as asked"},
        "5XX": {"model": shape, "content": content, "description": "The service cannot do it now"},
    }


def install(app: FastAPI) -> None:
    for kind in (Problem, RequestValidationError, HTTPException, *OUTAGES, Exception):
        app.add_exception_handler(kind, _handle)


def reply(path: str, details: ProblemDetails, headers: Mapping[str, str] | None = None) -> Response:
    headers = _HEADERS.get(details.status, headers)
    if not path.startswith("/v1/"):
        return Response(details.model_dump_json(), details.status, headers, MEDIA_TYPE)
    status = 400 if details.status == 422 else details.status
    return Response(
        OpenAIErrorReply(error=openai_error(details)).model_dump_json(), status, headers, "application/json"
    )


def openai_error(details: ProblemDetails) -> OpenAIError:
    return OpenAIError(
        message=details.detail,
        type="server_error" if details.status >= 500 else "invalid_request_error",
        param=details.errors[0].field if details.errors else None,
        code=details.code,
    )


async def _handle(request: Request, error: Exception) -> Response:
    headers = error.headers if isinstance(error, HTTPException) else None
    return reply(request.scope["path"], details_of(error), headers)


def details_of(error: Exception) -> ProblemDetails:
    match error:
        case Problem():
            return error.details
        case RequestValidationError():
            return _invalid(error.errors())
        case HTTPException(status_code=413):
            return describe(413, "too-large", error.detail)
        case _ if is_full(error) or is_full(error.__cause__):
            detail = "The gateway's disk is full. Free some space, and send the request again."
            return describe(507, "disk-full", detail)
        case HTTPException():
            return describe(error.status_code, "http-error", f"{error.detail}. /docs lists the routes.")
        case OperationalError():
            return engine.trouble(error).details
        case NoConnection():
            return describe(503, "overloaded", "The gateway has more than it can answer. Try again shortly.")
        case _:
            return describe(500, "internal", "Something went wrong. The gateway's log has the cause.")


def _invalid(errors: Sequence[Mapping[str, Any]]) -> ProblemDetails:
    fields = [_field_error(error) for error in errors[:_MOST_ERRORS]]
    detail = "; ".join(f"{field.field}: {field.message}" for field in fields[:_ERRORS_IN_DETAIL])
    if len(errors) > _ERRORS_IN_DETAIL:
        detail += f"; and {len(errors) - _ERRORS_IN_DETAIL} more"
    return describe(422, "invalid-request", detail, fields)


def _field_error(error: Mapping[str, Any]) -> FieldError:
    context = error.get("ctx", {})
    if error["type"] == "json_invalid":
        return FieldError(field="body", message=f"not JSON: {context['error']} at {error['loc'][-1]}")
    path = ".".join(map(str, error["loc"][1:]))
    return FieldError(
        field=_encodable(path or error["loc"][0]),
        message=_encodable(_message(error)),
        value=_shown(error.get("input")),
        limit=next((_shown(context[name]) for name in _LIMITS if name in context), None),
    )


def _message(error: Mapping[str, Any]) -> str:
    if isinstance(error.get("input"), bytes):
        return "send JSON, with the header Content-Type: application/json"
    if error["type"] == "extra_forbidden":
        return "is not supported here; remove it, or check its spelling in /docs"
    if error["type"] == "string_unicode":
        return "contains a lone surrogate; send valid Unicode"
    return message_of(error)


def _shown(value: object) -> JsonValue:
    """Scalars only: a refused list may hold 10,000 facts."""
    if isinstance(value, str):
        return _encodable(value[:_LONGEST_VALUE])
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if isinstance(value, int) else None


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
