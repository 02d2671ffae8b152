"""Who calls, and whether they may. The caller is known before the body is read."""

from typing import Annotated

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPBearer
from fastapi.security.utils import get_authorization_scheme_param
from starlette import types

from factpatch.app.api import problems
from factpatch.app.api.job_views import Shape
from factpatch.app.errors import Forbidden, Unauthorized
from factpatch.app.schemas.audits import AuditResult
from factpatch.app.schemas.jobs import JobKind
from factpatch.app.schemas.keys import Access, Key, Scope
from factpatch.app.store import keys
from factpatch.app.store.db import Store

COOKIE = "factpatch_key"
PUBLIC = ("/", "/dashboard", "/docs", "/openapi.json", "/healthz", "/readyz", "/session")

SCOPES: dict[str, tuple[Scope, ...]] = {
    "create_edit": ("edit",),
    "commit_preview": ("edit",),
    "revert_edit": ("edit",),
    "roll_back": ("edit",),
    "import_bundle": ("edit",),
    "train_hypernetwork": ("edit",),
    # A patch shows which subjects were edited.
    "create_export": ("edit",),
    "download_export": ("edit",),
    "create_audit": ("audit",),
    "create_scan": ("audit",),
    "train_detector": ("audit",),
    "upload_dataset": ("edit", "audit"),
    "create_evaluation": ("edit", "audit"),
    "create_test": ("edit", "audit", "promote"),
    "cancel_job": ("edit", "audit"),
    "move_tag": ("promote",),
    "delete_tag": ("promote",),
    "complete": ("read",),
    "chat": ("read",),
    "respond": ("read",),
}
"""Any one of a route's scopes will do. Other routes need `read` for GET, and otherwise `admin`."""

CANCELLING: dict[JobKind, tuple[Scope, ...]] = {
    **dict.fromkeys(("edit", "revert", "import", "export", "hypernetwork"), ("edit",)),
    **dict.fromkeys(("audit", "scan", "detector"), ("audit",)),
    **dict.fromkeys(("evaluation", "test"), ("edit", "audit")),
}


def is_public(path: str) -> bool:
    return path in PUBLIC or path.startswith("/dashboard/")


def secret_of(request: Request) -> str | None:
    scheme, secret = get_authorization_scheme_param(request.headers.get("authorization"))
    return secret if scheme.lower() == "bearer" else request.cookies.get(COOKIE)


def look_up(store: Store, secret: str | None) -> Access:
    with store.read() as session:
        return keys.access(session, secret)


def unknown_key() -> Unauthorized:
    return Unauthorized("bad-key", "The API key is unknown or revoked. `factpatch keys add` makes one.")


def demand(key: Key | None, *scopes: Scope) -> None:
    if key is not None and not key.has(*scopes):
        needed = " or ".join(f"`{scope}`" for scope in scopes)
        raise Forbidden("missing-scope", f"This needs the scope {needed}, which the key {key.name} lacks.")


def within_scopes(key: Key | None, job: Shape) -> Shape:
    """A job as the key that asked for it may see it. The ledger takes `read`, or `edit`, which exports it."""
    if key is None or key.has("read", "edit") or not isinstance(job.result, AuditResult):
        return job
    facts = [fact.without_ledger() for fact in job.result.facts]
    return job.model_copy(update={"result": job.result.model_copy(update={"facts": facts})})


class Authenticate:
    def __init__(self, app: types.ASGIApp, store: Store) -> None:
        self._app = app
        self._store = store

    async def __call__(self, scope: types.Scope, receive: types.Receive, send: types.Send) -> None:
        answer = self._app
        if scope["type"] == "http":
            request = Request(scope)
            try:
                request.state.key = None if is_public(scope["path"]) else await self._key(request)
            except (Unauthorized, *problems.OUTAGES) as error:
                answer = problems.reply(scope["path"], problems.details_of(error))
        await answer(scope, receive, send)

    async def _key(self, request: Request) -> Key | None:
        secret = secret_of(request)
        access = await run_in_threadpool(look_up, self._store, secret)
        if access.required and access.key is None:
            missing = "Send an API key as `Authorization: Bearer KEY`. The commands read FACTPATCH_API_KEY."
            raise unknown_key() if secret else Unauthorized("no-key", missing)
        return access.key


async def authorize(request: Request, _: Annotated[object, Depends(HTTPBearer(auto_error=False))]) -> None:
    """The bearer scheme is here only for OpenAPI."""
    check(request)


def check(request: Request) -> None:
    usual: Scope = "read" if request.method == "GET" else "admin"
    demand(request.state.key, *SCOPES.get(request.scope["route"].name, (usual,)))
