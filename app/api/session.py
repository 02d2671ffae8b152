"""Signing a browser in: its links and event streams can send a cookie, but no header."""

from fastapi import APIRouter, Request, Response

from factpatch.app.api import access
from factpatch.app.api.bodies import BodyRoute
from factpatch.app.api.params import Db
from factpatch.app.schemas.keys import Access, SignIn

router = APIRouter(prefix="/session", tags=["operations"], route_class=BodyRoute)


@router.get("")
def get_session(request: Request, store: Db) -> Access:
    return access.look_up(store, access.secret_of(request))


@router.post("")
def sign_in(body: SignIn, request: Request, response: Response, store: Db) -> Access:
    """Keeps the key in a cookie that scripts cannot read, until the browser closes."""
    found = access.look_up(store, body.key)
    if found.key is None:
        raise access.unknown_key()
    secure = request.headers.get("origin", str(request.url)).startswith("https:")
    response.set_cookie(access.COOKIE, body.key, httponly=True, samesite="strict", secure=secure)
    return found


@router.delete("")
def sign_out(response: Response, store: Db) -> Access:
    response.delete_cookie(access.COOKIE)
    return access.look_up(store, None)
