"""What the OpenAPI document must say that FastAPI does not see: the middleware, and each method's options."""

from typing import Any

from fastapi import FastAPI

from factpatch.app.api import access, problems
from factpatch.models.specs.options import OPTIONS

_SCHEMAS = "#/components/schemas/"
_UNCHANGED = {"description": "The reply still has the `ETag` that was sent as `If-None-Match`"}


def install(app: FastAPI) -> None:
    generate = app.openapi

    def amended() -> dict[str, Any]:
        document = generate()
        schemas = document["components"]["schemas"]
        by_method = {method: _SCHEMAS + options.__name__ for method, options in OPTIONS.items()}
        schemas["EditRequest"]["properties"]["options"]["x-by-method"] = by_method
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                _amend(path, method, operation)
                if form := operation.get("requestBody", {}).get("content", {}).get("multipart/form-data"):
                    _leave_blank(schemas[form["schema"]["$ref"].removeprefix(_SCHEMAS)])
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


def _leave_blank(form: dict[str, Any]) -> None:
    """Without an example, the viewer at /docs sends the word "string" for each optional field."""
    for name, field in form["properties"].items():
        if name not in form["required"] and "default" not in field:
            field["examples"] = [[] if field.get("type") == "array" else ""]
