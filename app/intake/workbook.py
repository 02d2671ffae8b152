"""Excel workbooks. A cell is read as it is shown, since that is what was typed."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from datetime import date
from decimal import ROUND_HALF_UP, Decimal
from itertools import islice
from typing import Any

from openpyxl import load_workbook

from factpatch.app.errors import Problem
from factpatch.app.intake.limits import (
    MOST_BYTES,
    MOST_UNPACKED_BYTES,
    TextBudget,
    check_rows,
    too_large,
    unreadable,
)
from factpatch.app.intake.records import Row, Table, find_header, table_of
from factpatch.app.intake.values import Fault

_MOST_PACKING = 100
_TOP_ROWS = 1000
_SMALL = 4 * 2**20
_NUMBER = re.compile(r"([$€£¥]?)(#,##)?(0+)(?:\.(0+))?(%?)")
_DATE_PART = re.compile(r"y+|m+|d+")
_DATE_PARTS = {
    "yyyy": "{0.year}",
    "mmmm": "{0:%B}",
    "mmm": "{0:%b}",
    "mm": "{0:%m}",
    "m": "{0.month}",
    "dd": "{0:%d}",
    "d": "{0.day}",
}
_AS_TEXT = "format the cell as text and type it again"


def read(content: bytes, chosen: Mapping[str, str], sheet: str | None) -> Table:
    try:
        _check_packing(content)
        with warnings.catch_warnings(action="ignore"):
            book = load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
            page = _choose(book.worksheets, chosen, sheet)
            rows = list(_rows(page, TextBudget(MOST_BYTES)))
    except Problem:
        raise
    # openpyxl lets out whatever a damaged part happens to cause.
    except Exception as error:
        detail = f"The file is no xlsx workbook, or is damaged ({str(error)[:200]}). Save it again as xlsx."
        raise unreadable(detail) from error
    table = table_of(rows, chosen)
    table.sheet = page.title
    return table


def _check_packing(content: bytes) -> None:
    """zipfile never gives more than a member declares, so the declared sizes bound the work."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    limit = min(MOST_UNPACKED_BYTES, max(_SMALL, _MOST_PACKING * len(content)))
    if unpacked > limit:
        raise too_large(f"The workbook unpacks to {unpacked:,} bytes, and one of its size may to {limit:,}.")


def _choose(pages: list[Any], chosen: Mapping[str, str], sheet: str | None) -> Any:
    if sheet is not None:
        for page in pages:
            if page.title.casefold() == sheet.casefold():
                return page
        raise unreadable(f"There is no sheet {sheet!r}. The workbook has {_titles(pages)}.", "sheet")
    visible = [page for page in pages if page.sheet_state == "visible"]
    budget = TextBudget(MOST_BYTES)
    strengths = [find_header(_rows(page, budget, _TOP_ROWS), chosen)[0] for page in visible]
    # A lone `Question` on a page of notes is no rival to a real header.
    least = min(2, max(strengths))
    likely = [page for page, strength in zip(visible, strengths, strict=True) if strength >= least]
    if least and len(likely) > 1:
        raise unreadable(f"The sheets {_titles(likely)} all hold facts. Choose one with `sheet`.", "sheet")
    return likely[0]


def _titles(pages: list[Any]) -> str:
    return ", ".join(repr(page.title) for page in pages)


def _rows(page: Any, budget: TextBudget, most: int | None = None) -> Iterator[Row]:
    # Many programs state a sheet's extent wrongly, and openpyxl would stop at it.
    page.reset_dimensions()
    cells = 0
    for number, row in enumerate(islice(page.iter_rows(), most), 1):
        for cell in row:
            budget.spend(len(cell.value.encode()) if isinstance(cell.value, str) else 0)
        filled = {
            column: _shown(cell)
            for column, cell in enumerate(row)
            if cell.value is not None and str(cell.value).strip()
        }
        cells += len(row) or 1
        check_rows(number if filled else 0, cells)
        if filled:
            yield number, filled


def _shown(cell: Any) -> str | Fault:
    value = cell.value
    if cell.data_type == "e":
        return Fault(f"holds the error {value}")
    if isinstance(value, str):
        # How Excel stores a carriage return.
        return re.sub(r"(_x000D_|\r)\n?", "\n", value)
    if isinstance(value, bool):
        return str(value).upper()
    # Without its locale, its padding, its escapes, and its form for negative numbers.
    form = re.sub(r'\[\$-[^]]*\]|_.|[\\"]', "", cell.number_format.split(";")[0]).lower().strip()
    if isinstance(value, int | float):
        return _number(Decimal(f"{value:.15g}"), form)
    parts = _DATE_PART.findall(form)
    # Excel turns a typed 1/2 into a date, and shows it without a year or as the reader's locale does.
    if isinstance(value, date) and "yyyy" in parts and set(parts) <= _DATE_PARTS.keys() and "h" not in form:
        return _DATE_PART.sub(lambda part: _DATE_PARTS[part[0]].format(value), form)
    return Fault(f"holds a date or time, {value}, and not the text that was typed; {_AS_TEXT}")


def _number(value: Decimal, form: str) -> str | Fault:
    if form in ("general", "@", ""):
        if abs(value) >= 10**15:
            return Fault(f"holds {value}, of which Excel keeps only 15 digits; {_AS_TEXT}")
        return f"{value:f}"
    if (found := _NUMBER.fullmatch(form)) and abs(value) < 10**15 and len(form) < 12:
        currency, grouped, digits, decimals, percent = found.groups("")
        rounded = abs(value * (100 if percent else 1)).quantize(Decimal(f"1.{decimals}"), ROUND_HALF_UP)
        whole, point, rest = f"{rounded:{',' if grouped else ''}f}".partition(".")
        return f"{'-' * (value < 0)}{currency}{whole.zfill(len(digits))}{point}{rest}{percent}"
    return Fault(f"holds the number {value} in the format {form!r}, not as text; {_AS_TEXT}")
