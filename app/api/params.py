"""Parameters that many routes take."""

from typing import Annotated, Any

from fastapi import Depends, Path, Query, Request

from factpatch.app.relay import Relay
from factpatch.app.schemas.common import ModelRef, Name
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


Db = Annotated[Store, _from_state("store")]
Config = Annotated[Settings, _from_state("settings")]
Workers = Annotated[Relay, _from_state("relay")]
Paging = Annotated[Window, Depends(_window)]
Id = Annotated[str, Path(pattern=r"^[^\x00]+$")]
PathName = Annotated[Name, Path()]
PathRef = Annotated[ModelRef, Path(description="`gpt2` for the newest revision, or `gpt2@3`.")]
OfModel = Annotated[Name | None, Query(description="Only those of this model.")]
