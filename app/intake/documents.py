"""JSON and JSON Lines. Numbers stay the text that they were written as."""

import io
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from factpatch.app.intake.benchmarks import benchmark
from factpatch.app.intake.limits import check_rows, unreadable
from factpatch.app.intake.records import Record, Table, header_strength, table_of
from factpatch.app.intake.values import Fault

_FILLED = re.compile(r"\S")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        found[name] = Fault("is given twice; keep one") if name in found and found[name] != value else value
    return found


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object,
    parse_int=str,
    parse_float=str,
    parse_constant=lambda _: None,
    strict=False,
)


def read(text: str, chosen: Mapping[str, str]) -> Table:
    # Before parsing, where an empty list of two bytes takes twenty times that.
    check_rows(0, text.count(","))
    try:
        values = _values(text)
    except RecursionError:
        raise unreadable("The JSON is nested too deeply to be a list of facts.") from None
    beside: list[str] = []
    if len(values) == 1:
        items, beside = _items(values[0][1], chosen)
        values = list(enumerate(items, 1))
    check_rows(len(values))
    values = [(number, value) for number, value in values if value not in (None, {}, [])]
    if values and all(isinstance(value, list) for _, value in values):
        rows = [(n, {i: cell for i, cell in enumerate(row) if cell is not None}) for n, row in values]
        return replace(table_of(rows, chosen), ignored=beside)
    records: list[Record] = [
        (number, value if isinstance(value, dict | Fault) else Fault("is not a JSON object"))
        for number, value in values
    ]
    names = dict.fromkeys(name for _, record in records if isinstance(record, dict) for name in record)
    return Table(list(names), records, ignored=beside)


def _values(text: str) -> list[tuple[int, Any]]:
    """The top-level values, each with its first line."""
    values: list[tuple[int, Any]] = []
    line, counted, at = 1, 0, 0
    while start := _FILLED.search(text, at):
        line, counted = line + text.count("\n", counted, start.start()), start.start()
        try:
            value, at = _DECODER.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            return _lines(text, error)
        values.append((line, value))
        check_rows(len(values))
    return values


def _lines(text: str, error: json.JSONDecodeError) -> list[tuple[int, Any]]:
    """In JSON Lines a fault spoils only its line. In any other JSON it spoils the file."""
    values: list[tuple[int, Any]] = []
    for number, line in enumerate(io.StringIO(text), 1):
        try:
            if line.strip():
                values.append((number, _DECODER.decode(line.rstrip().removesuffix(","))))
        except json.JSONDecodeError as fault:
            values.append((number, Fault(f"is not JSON: {fault.msg} at column {fault.colno}")))
        check_rows(len(values))
    if text.lstrip().startswith("[") or 2 * sum(isinstance(v, dict) for _, v in values) < len(values):
        raise unreadable(f"The file is not JSON: {error.msg} at line {error.lineno}, column {error.colno}.")
    return values


def _items(value: Any, chosen: Mapping[str, str]) -> tuple[list[Any], list[str]]:
    """The records of one document, and the names of what stands beside them.

    It is a list, a list under a key, records by id, columns, or one record.
    """
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value], []
    named = header_strength(value, chosen) and not any(map(_holds_objects, value.values()))
    has_prompt = any(isinstance(value[name], str) and header_strength([name], chosen) for name in value)
    nested = {name: inner for name, inner in value.items() if isinstance(inner, list | dict)}
    numbered = nested and not has_prompt and all(map(_is_numbered, nested.values()))
    if numbered or (named and len(nested) == len(value)):
        return _from_columns(nested), [name for name in value if name not in nested]
    if named or has_prompt or benchmark(value, [value]):
        return [value], []
    lists = [name for name, inner in value.items() if _holds_objects(inner)]
    if len(lists) > 1:
        raise unreadable(f"Both {lists[0]!r} and {lists[1]!r} hold records. Save one list to a file.")
    if lists:
        return value[lists[0]], [name for name in value if name != lists[0]]
    if all(isinstance(inner, dict) for inner in value.values()):
        return [{"key": name} | inner for name, inner in value.items()], []
    return [value], []


def _from_columns(columns: dict[str, Any]) -> list[dict[str, Any]]:
    """A column is a list, or maps each row's label to its value as pandas saves it."""
    if len({len(column) for column in columns.values() if isinstance(column, list)}) > 1:
        sizes = ", ".join(f"{name!r} has {len(column)}" for name, column in columns.items())
        raise unreadable(f"The lists differ in length: {sizes[:300]}. Give each a value for every fact.")
    rows: dict[str, dict[str, Any]] = {}
    for name, column in columns.items():
        for label, cell in column.items() if isinstance(column, dict) else enumerate(column):
            rows.setdefault(str(label), {})[name] = cell
    return list(rows.values())


def _is_numbered(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(map(str.isdigit, value))


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)
