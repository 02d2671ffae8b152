"""Pages by key, so that a page costs the same however deep it lies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import Select
from sqlalchemy.orm import InstrumentedAttribute, Session

from factpatch.app.schemas.common import Page

T = TypeVar("T")


@dataclass(frozen=True)
class Window:
    cursor: int | None
    limit: int


def page(
    session: Session,
    query: Select[*tuple[Any, ...]],
    key: InstrumentedAttribute[int],
    window: Window,
    view: Callable[..., T],
    *,
    newest_first: bool = True,
) -> Page[T]:
    """`view` is called with the columns of each row."""
    if window.cursor is not None:
        query = query.where(key < window.cursor if newest_first else key > window.cursor)
    query = query.add_columns(key).order_by(None).order_by(key.desc() if newest_first else key)
    rows = session.execute(query.limit(window.limit + 1)).all()
    shown = rows[: window.limit]
    next_cursor = str(shown[-1][-1]) if len(rows) > len(shown) else None
    return Page(items=[view(*row[:-1]) for row in shown], next_cursor=next_cursor)
