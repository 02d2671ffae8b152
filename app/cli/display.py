"""All terminal output. Text from users and models is shown as text, never as markup or control codes."""

import unicodedata
from collections.abc import Iterable, Sequence
from datetime import datetime

from rich.console import Console
from rich.table import Table
from rich.text import Text

from factpatch.app.schemas.audits import FactVerdict, LedgerEvidence
from factpatch.app.schemas.edits import EditResult
from factpatch.models.specs.audits import Evidence

out = Console(highlight=False)
err = Console(highlight=False, stderr=True)

_BIDI_OVERRIDES = {"LRE", "RLE", "LRO", "RLO", "LRI", "RLI", "FSI", "PDF", "PDI"}
_COLOURS = {"held": "green", "missed": "red", "edited": "red", "unedited": "green", "inconclusive": "yellow"}


def _is_control(char: str) -> bool:
    return unicodedata.category(char) in ("Cc", "Cs") or unicodedata.bidirectional(char) in _BIDI_OVERRIDES


def plain(value: object, style: str = "", *, keep: str = "") -> Text:
    """The value with its control characters spelled out, but for those in `keep`."""
    text = "" if value is None else str(value)
    return Text("".join(ascii(c)[1:-1] if _is_control(c) and c not in keep else c for c in text), style)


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
        grid.add_row(*map(plain, row))
    out.print(grid)


def moment(at: datetime) -> str:
    return at.astimezone().strftime("%Y-%m-%d %H:%M")


def show_edit(model: str, result: EditResult) -> None:
    for fact in result.facts:
        say(_status(fact.status), f" {fact.prompt} ({fact.method}, subject: {fact.subject or 'none'})")
        say(f"  before: {fact.before.strip()}")
        say(f"  after:  {fact.after.strip()}")
    checks = [
        (
            c.name,
            f"{c.value:.4g}",
            "off" if c.limit is None else f"{c.limit:.4g}",
            "passed" if c.passed else "FAILED",
        )
        for c in result.checks
    ]
    table(["check", "value", "limit", "gate"], checks)
    for warning in result.warnings:
        say(warning, style="yellow")
    match result.outcome:
        case "applied":
            say(f"Applied as {model}@{result.revision}.", style="bold green")
        case "previewed":
            say("It would be applied. Nothing was kept.", style="bold")
        case "rejected":
            say(f"Rejected. {result.reason}", style="bold red")


def show_verdict(fact: FactVerdict) -> None:
    say(_status(fact.verdict), f" {fact.prompt} → {fact.answer.strip()}")
    for item in fact.evidence:
        say(f"  {item.source}: {_evidence(item)}")


def _status(word: str) -> Text:
    return plain(word, f"bold {_COLOURS[word]}")


def _evidence(item: LedgerEvidence | Evidence) -> str:
    if isinstance(item, LedgerEvidence):
        weight = "" if item.decisive else ", but the answer differs"
        return f"edit {item.edit} wrote “{item.prompt}” → “{item.target}” (same {item.match}{weight})"
    return f"{item.verdict}, p = {item.p_value:.3g}; it caught {item.recall:.0%} of rehearsed edits"
