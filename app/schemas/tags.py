from datetime import datetime

from pydantic import ConfigDict

from factpatch.app.schemas.common import Version, View
from factpatch.models.specs.base import Spec, Text


class TagRequest(Spec):
    model_config = ConfigDict(json_schema_extra={"examples": [{"revision": 1, "note": "Approved"}]})

    revision: Version
    """A revision's number, or another tag."""
    note: Text | None = None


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
