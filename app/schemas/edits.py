from typing import Literal

from pydantic import ConfigDict

from factpatch.app.schemas.common import ModelRef
from factpatch.models.specs.base import Text
from factpatch.models.specs.edits import EditReport, EditSpec


class EditRequest(EditSpec):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "model": "gpt2",
                    "method": "memit",
                    "facts": [
                        {
                            "prompt": "The Eiffel Tower is in the city of",
                            "subject": "Eiffel Tower",
                            "target": "Rome",
                        }
                    ],
                }
            ]
        }
    )

    model: ModelRef
    """`gpt2`, or `gpt2@3` to edit only if 3 is still the head."""
    dry_run: bool = False
    """Make and check the edit, but keep nothing."""
    note: Text | None = None
    """Why, for the log."""


class EditResult(EditReport):
    """`facts` holds the first 100; `/edits/{id}/facts` has them all."""

    outcome: Literal["applied", "rejected", "previewed"]
    parent: int
    """The revision that was edited."""
    revision: int | None
    """The new revision, if the edit was applied."""
