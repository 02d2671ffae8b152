"""API keys. Only their digests are stored."""

import hashlib
import secrets
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from factpatch.app.errors import Conflict, NotFound
from factpatch.app.schemas.keys import Access, Key, KeyRequest, Scope
from factpatch.app.store.tables import KeyRow, now


def create(session: Session, name: str, scopes: Sequence[Scope]) -> str:
    """Returns the secret. A revoked key keeps its name, so that the log stays unambiguous."""
    request = KeyRequest(name=name, scopes=sorted(set(scopes)))
    if _named(session, request.name):
        raise Conflict(
            "name-taken", f"A key named {request.name!r} exists or was revoked. Choose another name."
        )
    secret = f"fp_{secrets.token_urlsafe(32)}"
    session.add(KeyRow(name=request.name, scopes=request.scopes, digest=_digest(secret)))
    return secret


def revoke(session: Session, name: str) -> None:
    key = _named(session, name)
    if key is None:
        raise NotFound("unknown-key", f"There is no key named {name!r}. `factpatch keys` lists them.")
    key.revoked_at = key.revoked_at or now()


def listed(session: Session) -> list[Key]:
    return [Key.model_validate(key) for key in session.scalars(select(KeyRow).order_by(KeyRow.seq))]


def required(session: Session) -> bool:
    """From the first key on. Revoking the last one does not open the service."""
    return session.scalar(select(KeyRow.seq).limit(1)) is not None


def access(session: Session, secret: str | None) -> Access:
    query = select(KeyRow).where(KeyRow.revoked_at.is_(None))
    key = session.scalar(query.where(KeyRow.digest == _digest(secret))) if secret else None
    return Access(required=key is not None or required(session), key=key and Key.model_validate(key))


def _named(session: Session, name: str) -> KeyRow | None:
    return session.scalar(select(KeyRow).where(KeyRow.name == name))


def _digest(secret: str) -> str:
    """A secret has 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()
