from typing import Literal, Self

from pydantic import ConfigDict, model_validator

from factpatch.app.schemas.common import ModelRef, one_of
from factpatch.app.schemas.datasets import SkippedRows
from factpatch.models.specs.base import Spec, Text
from factpatch.models.specs.edits import EditReport, EditSpec
from factpatch.models.specs.facts import Facts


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
    facts: Facts | None = None  # type: ignore[assignment]
    dataset: Text | None = None
    """The id of a dataset of facts, in place of `facts`."""
    facts_from: ModelRef | None = None
    """A revision whose active facts are written, in place of `facts`. Its model may be retired."""
    writer: Text | None = None
    """An endpoint's name in the operator's settings. It adds to each fact's `wordings` and `protect`."""
    dry_run: bool = False
    """Make and check the edit, but append no revision. `/edits/{id}/commit` does that later."""
    note: Text | None = None
    """Why, for the log."""

    @model_validator(mode="after")
    def _one_source_of_facts(self) -> Self:
        one_of(self, "facts", "dataset", "facts_from")
        return self

    @model_validator(mode="after")
    def _writer_is_of_use(self) -> Self:
        if self.writer is not None and self.method not in {"auto", "precise"}:
            raise ValueError(f"{self.method} does not train on what a `writer` adds; use auto or precise")
        return self


class CommitRequest(Spec):
    model_config = ConfigDict(json_schema_extra={"examples": [{"note": "Approved"}]})

    note: Text | None = None
    """By default, the preview's."""


class EditResult(SkippedRows, EditReport):
    """`facts` holds the first 100; `/edits/{id}/facts` has them all."""

    outcome: Literal["applied", "rejected", "previewed"]
    parent: int
    """The revision that was edited."""
    revision: int | None
    """The new revision, if the edit was applied."""
