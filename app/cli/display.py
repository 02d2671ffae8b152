"""All terminal output. Text from users and models is shown as text, never as markup or control codes."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.table import Table
from rich.text import Text

from factpatch.models.specs.visible import visible

# In a pipe, a row is one line.
_WIDTH = None if sys.stdout.isatty() or "COLUMNS" in os.environ else 500
out = Console(highlight=False, width=_WIDTH)
err = Console(highlight=False, stderr=True)

_COLOURS = {
    **dict.fromkeys(
        ["held", "active", "added", "passed", "unedited", "identical", "rounding", "carries"], "green"
    ),
    **dict.fromkeys(["missed", "lost", "removed", "FAILED", "edited"], "red"),
}
_LONGEST_CELL = 120


def plain(value: object, style: str = "", *, keep: str = "") -> Text:
    """The value with its control characters spelled out, but for those in `keep`."""
    return Text(visible("" if value is None else str(value), keep=keep), style)


def say(*parts: object, style: str = "") -> None:
    line = Text.assemble(*(part if isinstance(part, Text) else plain(part, style) for part in parts))
    out.print(line, soft_wrap=True)


def complain(message: str) -> None:
    err.print(plain("Error: ", "bold red") + plain(message), soft_wrap=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for index, heading in enumerate(headings):
        # The first column names the row, and is what gets copied into the next command.
        grid.add_column(heading, overflow="fold", no_wrap=index == 0)
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    out.print(grid)


def moment(at: datetime) -> str:
    return at.astimezone().strftime("%Y-%m-%d %H:%M")


def warn(*messages: str) -> None:
    for message in messages:
        err.print(plain(message, "yellow"), soft_wrap=True)


def as_json(value: object) -> None:
    """In ASCII, which no terminal takes for a command."""
    print(json.dumps(to_jsonable_python(value), indent=2))


def status(word: str) -> Text:
    return plain(word, f"bold {_COLOURS.get(word, 'yellow')}")


def short(text: str | None) -> str:
    text = (text or "").strip()
    return text if len(text) <= _LONGEST_CELL else f"{text[: _LONGEST_CELL - 1]}…"


def listing(json: bool, items: object, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    if json:
        as_json(items)
    else:
        table(headings, rows)


def outcome(json: bool, value: object, sentence: str) -> None:
    if json:
        as_json(value)
    else:
        say(sentence)
