"""Parameters that many routes take."""

import re
from typing import Annotated, Any

from fastapi import Depends, Header, Path, Query, Request

from factpatch.app.api.events import Streams
from factpatch.app.api.watching import Watcher
from factpatch.app.errors import Invalid
from factpatch.app.relay import Relay
from factpatch.app.schemas.common import ModelRef, Name
from factpatch.app.schemas.keys import Key
from factpatch.app.settings import Settings
from factpatch.app.store.db import Store
from factpatch.app.store.paging import Window


def _from_state(name: str) -> Any:
    async def read(request: Request) -> Any:
        return getattr(request.app.state, name)

    return Depends(read)


async def _window(
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,9}$", description="A `next_cursor`.")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> Window:
    return Window(None if cursor is None else int(cursor), limit)


async def _expected_revision(
    if_match: Annotated[str | None, Header(description="The revision at which it must still be.")] = None,
) -> int | None:
    if if_match is None or if_match == "*":
        return None
    if number := re.fullmatch(r'("?)([0-9]{1,9})\1', if_match):
        return int(number[2])
    detail = 'If-Match takes a revision number, such as "3".'
    raise Invalid("invalid-request", detail, field="If-Match", value=if_match)


async def _key(request: Request) -> Any:
    return request.state.key


async def _author(request: Request) -> str | None:
    return request.state.key.name if request.state.key else None


Db = Annotated[Store, _from_state("store")]
Config = Annotated[Settings, _from_state("settings")]
Workers = Annotated[Relay, _from_state("relay")]
Watching = Annotated[Watcher, _from_state("watcher")]
Following = Annotated[Streams, _from_state("streams")]
Paging = Annotated[Window, Depends(_window)]
Expected = Annotated[int | None, Depends(_expected_revision)]
Caller = Annotated[Key | None, Depends(_key)]
Author = Annotated[str | None, Depends(_author)]
Id = Annotated[str, Path(pattern=r"^[^\x00]+$")]
PathName = Annotated[Name, Path()]
PathRef = Annotated[ModelRef, Path(description="`gpt2` for the newest revision, `gpt2@3` or `gpt2@live`.")]
OfModel = Annotated[Name | None, Query(description="Only those of this model.")]
