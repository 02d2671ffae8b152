"""Serves the pages, which may load only their own files. The dashboard may build no markup from text."""

from pathlib import Path

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

FILES = Path(__file__).with_name("static")
_OWN_FILES = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
POLICY = f"{_OWN_FILES}; img-src 'self'; require-trusted-types-for 'script'; trusted-types 'none'"
# Swagger UI turns Markdown into markup, which it sanitises, and its style sheet holds its icons.
_REFERENCE_POLICY = f"{_OWN_FILES}; img-src 'self' data:"
# With no-cache, a browser never mixes the modules of two versions.
_HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}

router = APIRouter(include_in_schema=False)


@router.get("/")
@router.get("/dashboard")
@router.get("/dashboard/")
async def show_dashboard() -> FileResponse:
    return FileResponse(FILES / "index.html", headers=_HEADERS)


@router.get("/docs")
async def show_reference() -> FileResponse:
    headers = _HEADERS | {"Content-Security-Policy": _REFERENCE_POLICY}
    return FileResponse(FILES / "reference.html", headers=headers)


class _Files(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_HEADERS)
        if path.endswith(".js"):
            # Some systems' tables call it text/plain, which browsers refuse for a module.
            response.headers["Content-Type"] = "text/javascript; charset=utf-8"
        return response


def install(app: FastAPI) -> None:
    app.include_router(router)
    app.mount("/dashboard", _Files(directory=FILES))
