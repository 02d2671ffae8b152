"""A record's values as text and as lists of text. A `ValueError` makes the record a bad row."""

import ast
import re
from collections.abc import Mapping
from typing import Any

from factpatch.app.intake.columns import key
from factpatch.app.intake.limits import MOST_CHARACTERS_IN_CELL
from factpatch.app.intake.records import Fault

_TEXTS = re.compile(r"""\[\s*(['"].*['"]\s*)?\]""", re.DOTALL)


class Values:
    """One record, in which a name is found whatever its case and spacing."""

    def __init__(self, record: Any, name: str = "the row") -> None:
        if not isinstance(record, Mapping):
            raise ValueError(f"{name} is not a JSON object")
        self._exact = record
        self._values = {key(each): value for each, value in record.items()}

    def raw(self, name: str) -> Any:
        value = self._exact[name] if name in self._exact else self._values.get(key(name))
        if isinstance(value, Fault):
            raise ValueError(f"{name} {value.cause}")
        return value

    def text(self, name: str) -> str | None:
        return as_text(self.raw(name), name)

    def texts(self, name: str) -> list[str]:
        """A list, a list of lists as in KnowEdit, or one text."""
        items = [inner for item in as_list(self.raw(name)) for inner in as_list(item)]
        return [text for item in items if (text := as_text(item, name))]

    def split(self, name: str) -> list[str]:
        """As `texts`, where one cell may hold several: on lines, between bars, or as a Python list."""
        if not isinstance(self.raw(name), str) or (cell := self.text(name)) is None:
            return self.texts(name)
        if not _TEXTS.fullmatch(cell):
            return [part.strip() for part in re.split(r"[\n|]", cell) if part.strip()]
        try:
            return Values({name: ast.literal_eval(cell)}).texts(name)
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            raise ValueError(f"{name} looks like a list, but is not a list of texts") from None


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def as_text(value: Any, name: str) -> str | None:
    if isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    # CounterFact's answers are {"str": ..., "id": ...}.
    if isinstance(value, dict):
        value = next((inner for each, inner in value.items() if key(each) == "str"), value)
    if isinstance(value, bool):
        return str(value).lower()
    if value is not None and not isinstance(value, str):
        raise ValueError(
            f"{name} holds {'several values' if isinstance(value, list) else 'no text'}; give one"
        )
    if value and len(value) > MOST_CHARACTERS_IN_CELL:
        raise ValueError(f"{name} has {len(value):,} characters, and may have {MOST_CHARACTERS_IN_CELL:,}")
    return (value or "").strip() or None
