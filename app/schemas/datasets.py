from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from factpatch.app.schemas.common import View
from factpatch.models.specs.base import Spec, Text

DatasetKind = Literal["text", "facts", "prompts", "questions", "choices", "tests"]
BAD_ROWS_SHOWN = 100


class FileOptions(Spec):
    """How to read a file, where that does not follow from the file itself."""

    skip_bad_rows: bool = False
    """Go on without the rows that are reported as bad."""
    columns: list[Annotated[Text, Field(pattern=r"^[a-z_]+=.")]] = Field(default_factory=list)
    """The column of a field, as in `prompt=Frage`."""
    sheet: Text | None = None
    encoding: Text | None = None
    """Needed only for text that is neither Unicode nor Windows-1252."""
    tests: bool = False
    """Read it as the tests of a suite."""


class BadRow(View):
    row: int
    """From 1: the row that a spreadsheet shows, the line of JSON Lines, or the place in a JSON list."""
    message: str
    ref: str | None = None
    prompt: str | None = None
    target: str | None = None
    """These three are the row's, as far as they could be read."""


class SkippedRows(Spec):
    """The part of a result that accounts for the bad rows of its dataset."""

    skipped_count: int = 0
    skipped: list[BadRow] = Field(default_factory=list)
    """The first 100 rows of the file that were skipped. The download has them all."""


class Reading(View):
    """How a file was understood."""

    format: Literal["text", "csv", "xlsx", "json"] | None = None
    layout: str | None = None
    """The benchmark whose fields it has, or `table`."""
    encoding: str | None = None
    sheet: str | None = None
    columns: dict[str, list[str]] = Field(default_factory=dict)
    """The columns that each field was read from."""
    ignored: list[str] = Field(default_factory=list)
    """The columns that were not read."""
    warnings: list[str] = Field(default_factory=list)
    bad_row_count: int = 0
    bad_rows: list[BadRow] = Field(default_factory=list)
    """The first 100; `/datasets/{id}/bad-rows` has them all."""
    usable: bool = True
    """False while it has bad rows that were not skipped. Work on it is then refused."""


class Dataset(Reading):
    id: str
    """It follows from the content, so the same file always has the same id."""
    kind: DatasetKind
    """`prompts` have no targets, and serve audits. `questions` and `choices` serve evaluations."""
    name: str | None
    size: int
    """Characters of a text, or the number of good rows."""
    created_at: datetime


def describe_rows(first: Sequence[BadRow], count: int) -> str:
    shown = " ".join(f"Row {bad.row}: {bad.message}." for bad in first[:3])
    return shown + (f" {count - 3:,} more are bad." if count > 3 else "")
