from typing import Literal

from pydantic import ConfigDict

from factpatch.app.schemas.tags import Tag
from factpatch.models.specs.base import Spec, Text
from factpatch.models.specs.edits import Checks
from factpatch.models.specs.reverts import RevertReport


class RevertRequest(Spec):
    model_config = ConfigDict(json_schema_extra={"examples": [{"note": "The source was wrong"}]})

    checks: Checks = Checks()
    note: Text | None = None


class RevertResult(RevertReport):
    """`undone` holds the first 100; `/reverts/{id}/facts` has them all."""

    outcome: Literal["applied", "rejected"]
    edit: str
    parent: int
    revision: int | None
    """The new revision, if the revert was applied."""
    reactivated: int
    """How many facts that the edit had overwritten, replaced or broken are active again."""
    tags_left_behind: list[Tag]
    """Tags that still serve the edit."""
