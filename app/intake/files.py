"""A user's file to its facts, questions or text, with every row that is wrong."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any, get_args

from pydantic import ValidationError

from factpatch.app.errors import Invalid, message_of
from factpatch.app.intake import delimited, documents
from factpatch.app.intake.benchmarks import benchmark
from factpatch.app.intake.columns import (
    TESTS_ONLY,
    check_choice,
    fields_named,
    lists_subjects,
    match,
    no_prompt,
)
from factpatch.app.intake.layouts import Item, Layout
from factpatch.app.intake.limits import check_size, unreadable
from factpatch.app.intake.records import Record, Table
from factpatch.app.intake.text import decode
from factpatch.app.intake.values import Fault, Usage, Value
from factpatch.app.schemas.datasets import (
    BAD_ROWS_SHOWN,
    BadRow,
    DatasetKind,
    FileOptions,
    Reading,
    describe_rows,
)
from factpatch.models.specs.evaluations import Case
from factpatch.models.specs.facts import Form, Query
from factpatch.models.specs.suites import Test

_TABLES = {".csv", ".tsv", ".tab"}
_DOCUMENTS = {".json", ".jsonl", ".ndjson"}
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file",
    b"%PDF": "a PDF",
    b"\x1f\x8b": "compressed with gzip",
    b"PAR1": "a Parquet file",
}
# As a chat assistant gives a file. The first line's end stays, so that rows keep their numbers.
_FENCED = re.compile(r"```\w*(\n.*)```", re.DOTALL)
_LONGEST_MESSAGE = 500
_RECORDS_TO_RECOGNISE = 100


@dataclass(frozen=True)
class Contents:
    kind: DatasetKind
    items: Sequence[Item]
    """The good rows. A text is in paragraphs."""
    bad_rows: Sequence[BadRow]
    reading: Reading
    row_numbers: Sequence[int] = ()
    """The row of each item, as in `BadRow.row`."""


def read_file(content: bytes, name: str, options: FileOptions | None = None) -> Contents:
    options = options or FileOptions()
    sheet = options.sheet
    chosen = dict(entry.split("=", 1) for entry in options.columns)
    check_size(len(content))
    check_choice(chosen)
    for magic, what in _OTHER_FORMATS.items():
        if content.startswith(magic):
            raise unreadable(f"The file is {what}. Save it as xlsx, CSV, JSON or plain text.")
    if content.startswith(b"PK\x03\x04"):
        # openpyxl is slow to import, and brings numpy with it.
        from factpatch.app.intake import workbook

        return _contents(workbook.read(content, chosen, sheet), chosen, options, format="xlsx")
    if sheet is not None:
        raise unreadable("Only an xlsx workbook has sheets. Leave `sheet` out.", "sheet")
    text, used, warnings = decode(content, options.encoding)
    suffix = PurePath(name).suffix.lower()
    if suffix in _TABLES | _DOCUMENTS and (fenced := _FENCED.fullmatch(text.rstrip())):
        text = fenced[1]
    if suffix in _DOCUMENTS or re.match(r'\s*(\[\s*)?\{\s*"', text):
        table, format = documents.read(text, chosen), "json"
    # Excel saves tables as .txt too.
    elif suffix in _TABLES or chosen or options.tests or delimited.separator_of(text, chosen)[0] > 1:
        table, format = delimited.read(text, chosen), "csv"
    else:
        return Contents("text", [text], [], Reading(format="text", encoding=used, warnings=warnings))
    table.warnings += warnings
    return _contents(table, chosen, options, format=format, encoding=used)


def _contents(table: Table, chosen: Mapping[str, str], options: FileOptions, **source: Any) -> Contents:
    if not table.records:
        raise unreadable("The file has no rows to read.")
    layout, usage = (_as_tests if options.tests else _recognise)(table, chosen), Usage()
    good, bad = _read_rows(table, layout, usage)
    for row, message in ({} if layout.alternatives else _conflicts(good)).items():
        del good[row]
        bad[row] = message
    bad_rows = [_bad_row(table.records[at], layout, bad[at]) for at in sorted(bad)]
    if not good:
        raise Invalid("bad-rows", f"No row can be used. {describe_rows(bad_rows, len(bad))}", field="file")
    records = [dict.fromkeys(table.names), *(table.records[at][1] for at in good)]
    ignored = dict.fromkeys(name for record in records for name in usage.ignored(record))
    left_out = [f"{reason}: {count:,}." for reason, count in usage.left_out.items()]
    reading = Reading(
        **source,
        layout=layout.name,
        sheet=table.sheet,
        columns={field: list(map(_printable, names)) for field, names in (layout.columns or {}).items()},
        ignored=[_printable(name) for name in [*ignored, *table.ignored][:100]],
        warnings=[*table.warnings, *filter(None, [layout.warning]), *left_out],
        bad_row_count=len(bad_rows),
        bad_rows=bad_rows[:BAD_ROWS_SHOWN],
        usable=options.skip_bad_rows or not bad_rows,
    )
    numbers, items = zip(*((number, item) for number, own in good.values() for item in own), strict=True)
    return Contents(layout.kind, list(items), bad_rows, reading, numbers)


def _recognise(table: Table, chosen: Mapping[str, str]) -> Layout:
    first = [record for _, record in table.records[:_RECORDS_TO_RECOGNISE]]
    known = None if chosen else benchmark(table.names, first)
    if known and known.columns is None:
        return known
    names = [name for name in _names(table, chosen) if not fields_named([name], chosen) & TESTS_ONLY]
    if for_tests := chosen.keys() & TESTS_ONLY:
        raise unreadable(f"Only the tests of a suite have the field {min(for_tests)}.", "columns")
    columns = match(names, chosen)
    if lists_subjects(names, chosen):
        subjects = {"text": lambda record: record[columns["subject"][0]].texts()}
        return Layout("subjects", kind="text", fields=subjects, columns={"subject": columns["subject"]})
    if "prompt" not in columns:
        raise no_prompt(table.names)
    if "target" not in columns:
        return Layout(
            "table",
            kind="prompts",
            columns={field: columns[field] for field in Query.model_fields if field in columns},
            warning="No column is named as the target, so the file serves audits but not edits.",
        )
    if "choices" in columns:
        used = {field: columns[field] for field in ("prompt", "choices", "target")}
        return Layout("table", kind="choices", columns=used)
    return replace(known or Layout("table"), columns=columns)


def _as_tests(table: Table, chosen: Mapping[str, str]) -> Layout:
    names = _names(table, chosen)
    if not fields_named(names, chosen) & TESTS_ONLY and (known := _recognise(table, chosen)).marks:
        if known.kind != "facts":
            raise unreadable(f"The file holds {known.kind}, and a suite needs tests or facts.")
        return replace(known, kind="tests")
    columns = match(names, chosen)
    if "prompt" not in columns:
        raise no_prompt(table.names)
    used = [*Test.model_fields, "subject", "target", "aliases", "paraphrases", "neighbors"]
    return Layout(
        "table", kind="tests", columns={field: columns[field] for field in used if field in columns}
    )


def _names(table: Table, chosen: Mapping[str, str]) -> list[str]:
    return [name for name in table.names if not _is_another_form(name, table, chosen)]


def _is_another_form(name: str, table: Table, chosen: Mapping[str, str]) -> bool:
    """A column `form` may as well hold tax forms or dosage forms. Then no cell says chat or plain."""
    if "form" in chosen or fields_named([name], chosen) != {"form"}:
        return False
    cells = [record.get(name) for _, record in table.records if not isinstance(record, Fault)]
    return not any(isinstance(cell, str) and cell.strip().lower() in get_args(Form) for cell in cells)


_Good = dict[int, tuple[int, Sequence[Item]]]
"""A row's number and items, by its place among the records."""


def _read_rows(table: Table, layout: Layout, usage: Usage) -> tuple[_Good, dict[int, str]]:
    good: _Good = {}
    bad: dict[int, str] = {}
    for at, (number, record) in enumerate(table.records):
        try:
            if isinstance(record, Fault):
                raise ValueError(record.cause)
            good[at] = number, layout.read(Value(record, usage), at)
        except ValidationError as error:
            bad[at] = "; ".join(map(_cause, error.errors()))
        except ValueError as error:
            bad[at] = str(error)
    return good, bad


def _bad_row(record: Record, layout: Layout, message: str) -> BadRow:
    number, value = record[0], Value(record[1], Usage())
    labels = {
        name: _printable(text) for name in ("ref", "prompt", "target") if (text := layout.label(value, name))
    }
    return BadRow(row=number, message=_printable(message), **labels)


def _cause(error: Mapping[str, Any]) -> str:
    field = ".".join(map(str, error["loc"]))
    if error["type"] == "missing":
        return f"the {field} is empty"
    return f"{field} {message_of(error)}".strip()


def _conflicts(good: _Good) -> dict[int, str]:
    """Every row of a prompt that has several targets, since nothing says which of them is right."""
    by_prompt: dict[str, list[tuple[int, int, str]]] = defaultdict(list)
    for at, (number, items) in good.items():
        for item in items:
            if isinstance(item, Case):
                by_prompt[item.identity].append((at, number, item.target))
    found = {}
    for rows in by_prompt.values():
        if other := next((row for row in rows if row[2] != rows[0][2]), None):
            for at, _, target in rows:
                _, number, rival = other if target == rows[0][2] else rows[0]
                found[at] = (
                    f"row {number} gives the same prompt the target {rival[:80]!r}, not {target[:80]!r}"
                )
    return found


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:_LONGEST_MESSAGE])
