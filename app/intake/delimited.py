"""CSV and TSV."""

import csv
import io
from collections.abc import Iterator, Mapping
from itertools import count

from factpatch.app.intake.limits import check_rows
from factpatch.app.intake.records import Row, Table, find_header, table_of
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
    return table_of(rows, chosen, separator=separator)


def _rows(text: str, separator: str, *, quoted: bool = True) -> Iterator[Row]:
    reader = csv.reader(
        io.StringIO(text),
        delimiter=separator,
        strict=True,
        skipinitialspace=True,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    cells = 0
    for number in count(1):
        line = reader.line_num + 1
        try:
            row = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            lines = f"line {line}" if line == reader.line_num else f"lines {line} to {reader.line_num}"
            yield number, Fault(f"{lines}: {error}; close each quote, and double any quote inside a text")
            row = []
        # Empty rows count as cells only: a spreadsheet may save a million of them.
        cells += len(row) or 1
        filled = {column: cell for column, cell in enumerate(row) if cell.strip()}
        check_rows(number if filled else 0, cells)
        if filled:
            yield number, filled
