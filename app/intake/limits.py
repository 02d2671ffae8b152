"""What a file may cost, and the two ways in which a whole file is refused."""

from factpatch.app.errors import Invalid, Problem

MOST_BYTES = 64 * 2**20
MOST_UNPACKED_BYTES = 128 * 2**20
MOST_ROWS = 250_000
MOST_CELLS = 5_000_000
MOST_CHARACTERS_IN_CELL = 100_000


class TooLarge(Problem):
    status = 413


def too_large(cause: str) -> TooLarge:
    return TooLarge("file-too-large", f"{cause} Split it into smaller files.", field="file")


def unreadable(detail: str, field: str = "file") -> Invalid:
    return Invalid("unreadable-file", detail, field=field)


def check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise too_large(f"The file has {size:,} bytes, and may have {MOST_BYTES:,}.")


def check_rows(rows: int, cells: int = 0) -> None:
    if rows > MOST_ROWS:
        raise too_large(f"The file has more than {MOST_ROWS:,} rows.")
    if cells > MOST_CELLS:
        raise too_large(f"The file has more than {MOST_CELLS:,} cells.")


class TextBudget:
    """Counts text that the file's size does not bound, such as a string that many cells share."""

    def __init__(self, most: int) -> None:
        self._most, self._spent = most, 0

    def spend(self, size: int) -> None:
        self._spent += size
        if self._spent > self._most:
            raise too_large(f"The file comes to more than {self._most:,} bytes of text when it is read.")
