"""What every format is read into: numbered records of named values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from factpatch.app.intake.benchmarks import benchmark
from factpatch.app.intake.columns import LONGEST_NAME, fields_named, lists_subjects, no_prompt
from factpatch.app.intake.values import Fault

HEADER_WITHIN = 50
"""How many filled rows may come before the header."""


Cells = dict[int, Any]
"""A row's filled cells, by column."""
Row = tuple[int, Cells | Fault]
Record = tuple[int, dict[str, Any] | Fault]


@dataclass
class Table:
    names: list[str]
    records: list[Record]
    sheet: str | None = None
    warnings: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    """What stands beside the records in a JSON document."""


def header_strength(cells: Iterable[object], chosen: Mapping[str, str]) -> int:
    """How many fields a row names, if the prompt is among them. A benchmark's header names at least two."""
    names = [cell for cell in cells if isinstance(cell, str) and len(cell) <= LONGEST_NAME]
    fields = fields_named(names, chosen)
    return max(len(fields) if "prompt" in fields else 0, 2 if not chosen and benchmark(names) else 0)


def find_header(rows: Iterable[Row], chosen: Mapping[str, str]) -> tuple[int, int]:
    """The strength and the place of the row that names the most fields. The strength is 0 if none does."""
    strengths = [
        0 if isinstance(cells, Fault) else header_strength(cells.values(), chosen)
        for _, cells in islice(rows, HEADER_WITHIN)
    ]
    best = max(strengths, default=0)
    return best, strengths.index(best) if best else 0


def table_of(rows: Sequence[Row], chosen: Mapping[str, str], *, separator: str | None = None) -> Table:
    strength, at = find_header(rows, chosen)
    header = rows[at][1] if rows else {}
    if isinstance(header, Fault) or not (strength or lists_subjects(map(str, header.values()), chosen)):
        raise no_prompt(header if isinstance(header, Fault) else header.values())
    names: dict[int, str] = {}
    taken: set[str] = set()
    for column, cell in header.items():
        name = str(cell).strip()
        names[column] = f"{name} (column {column + 1})" if name in taken else name
        taken.add(name)
    width = max(names)

    def record(cells: Cells | Fault) -> dict[str, Any] | Fault:
        if isinstance(cells, Fault):
            return cells
        if separator and max(cells) > width:
            return Fault(f"has more cells than the header; put quotes round a text with {separator!r} in it")
        return {names.get(column, f"column {column + 1}"): cell for column, cell in cells.items()}

    # A header comes again where files were joined.
    records = [(number, record(cells)) for number, cells in rows[at + 1 :] if cells != header]
    above = [f"The header is row {rows[at][0]}. What stands above it was not read."] if at else []
    return Table(list(names.values()), records, warnings=above)
