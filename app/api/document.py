"""What the OpenAPI document must say of the middleware, which FastAPI does not see."""

from typing import Any

from fastapi import FastAPI

from factpatch.app.api import access, problems

_UNCHANGED = {"description": "The reply still has the `ETag` that was sent as `If-None-Match`"}


def install(app: FastAPI) -> None:
    generate = app.openapi

    def amended() -> dict[str, Any]:
        document = generate()
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                _amend(path, method, operation)
        return document

    app.openapi = amended  # type: ignore[method-assign]


def _amend(path: str, method: str, operation: dict[str, Any]) -> None:
    replies = operation["responses"]
    if access.is_public(path):
        operation["security"] = []
    if method == "get" and "application/json" in replies["200"]["content"]:
        replies["304"] = _UNCHANGED
    # FastAPI also lists the errors under the type of the route's own replies.
    errors = "application/json" if path.startswith("/v1/") else problems.MEDIA_TYPE
    for status in ("4XX", "5XX"):
        replies[status]["content"] = {errors: replies[status]["content"][errors]}
    operation["responses"] = dict(sorted(replies.items()))
