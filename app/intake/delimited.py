"""CSV and TSV."""

import csv
import io
from collections.abc import Iterator, Mapping
from itertools import count

from factpatch.app.intake.limits import MOST_BYTES, TextBudget, check_rows
from factpatch.app.intake.records import Cells, Row, Table, find_header, table_of
from factpatch.app.intake.values import Fault

_SEPARATORS = ",;\t|"
_START = 2**18


def separator_of(text: str, chosen: Mapping[str, str]) -> tuple[int, str]:
    """The separator under which a header names the most fields, behind that number."""
    found = [(find_header(_rows(text[:_START], each), chosen)[0], each) for each in _SEPARATORS]
    return max(found, key=lambda pair: pair[0])


def read(text: str, chosen: Mapping[str, str]) -> Table:
    separator = separator_of(text, chosen)[1]
    check_rows(0, text.count(separator))
    rows = list(_rows(text, separator))
    # Spreadsheets quote TSV as they do CSV. Most other programs do not quote it at all.
    if separator == "\t" and any(isinstance(cells, Fault) for _, cells in rows):
        rows = list(_rows(text, separator, quoted=False))
    table = table_of(rows, chosen, separator=separator)
    # Two stray quotes make a valid cell of all the rows between them.
    least = max(1, len(table.names) - 1)
    merged = [n for n, cells in rows if isinstance(cells, dict) and _holds_rows(cells, separator, least)]
    if merged:
        shown = ", ".join(map(str, merged[:10])) + ", ..." * (len(merged) > 10)
        table.warnings.append(
            f"A quoted cell has lines that look like rows, in row {shown}. If they are, close the quote."
        )
    return table


def _holds_rows(cells: Cells, separator: str, least: int) -> bool:
    return any(line.count(separator) >= least for cell in cells.values() for line in cell.split("\n")[1:])


def _rows(text: str, separator: str, *, quoted: bool = True) -> Iterator[Row]:
    lines = io.StringIO(text)
    reader = csv.reader(
        lines,
        delimiter=separator,
        strict=True,
        skipinitialspace=True,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    cells, read_again = 0, TextBudget(MOST_BYTES)
    for number in count(1):
        start = lines.tell()
        try:
            row = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            # Only the line that opened the quote is bad. Those that it ran over are rows.
            read_again.spend(lines.tell() - start)
            lines.seek(start)
            line, row = lines.readline().strip()[:40], []
            check_rows(number)
            yield number, Fault(_cause(line, error))
        # Empty rows count as cells only: a spreadsheet may save a million of them.
        cells += len(row) or 1
        filled = {column: cell for column, cell in enumerate(row) if cell.strip()}
        check_rows(number if filled else 0, cells)
        if filled:
            yield number, filled


def _cause(line: str, error: csv.Error) -> str:
    remedy = "close each quote, and double any quote inside a text"
    return f"the line that starts {line!r} cannot be read ({error}); {remedy}"
