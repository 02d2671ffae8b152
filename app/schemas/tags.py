from datetime import datetime
from typing import Annotated

from pydantic import ConfigDict, Field

from factpatch.app.schemas.common import Version, View
from factpatch.models.specs.base import Spec, Text


class TagRequest(Spec):
    model_config = ConfigDict(json_schema_extra={"examples": [{"revision": 1, "note": "Approved"}]})

    revision: Version
    """A revision's number, or another tag."""
    note: Annotated[Text, Field(max_length=100_000)] | None = None


class Tag(View):
    name: str
    revision: int
    author: str | None
    note: str | None
    moved_at: datetime


class TagMove(View):
    name: str
    revision: int | None
    """Null where the tag was deleted."""
    previous: int | None
    """Null where the tag was made."""
    author: str | None
    note: str | None
    moved_at: datetime
