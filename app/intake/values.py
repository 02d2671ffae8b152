"""A record's values as text and as lists of text. A `ValueError` makes the record a bad row."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from factpatch.app.intake.columns import key
from factpatch.app.intake.limits import MOST_CHARACTERS_IN_CELL

_TEXTS = re.compile(r"""\[\s*(['"].*['"]\s*)?\]""", re.DOTALL)
Path = tuple[str, ...]


class Fault(NamedTuple):
    """In place of a row or a cell that cannot be read. A cell's matters only if its column is used."""

    cause: str


@dataclass
class Usage:
    """What a layout took from a file's records. The rest is reported, so that no layout can lose a field."""

    entered: set[Path] = field(default_factory=set)
    read: set[Path] = field(default_factory=set)
    left_out: Counter[str] = field(default_factory=Counter)
    """How often a value was read and could not be used, by the reason."""

    def ignored(self, value: Any, name: str = "", path: Path = ()) -> Iterator[str]:
        if path and path not in self.entered:
            yield name
        elif isinstance(value, dict):
            for each, inner in value.items():
                yield from self.ignored(inner, f"{name}.{each}" if path else each, (*path, key(each)))
        elif isinstance(value, list):
            for item in value:
                yield from self.ignored(item, name, path)
        elif value not in (None, "") and path not in self.read:
            yield name


@dataclass
class Value:
    """A record or a part of it, in which a name is found whatever its case and spacing."""

    raw: Any
    usage: Usage
    name: str = ""
    path: Path = ()

    def __getitem__(self, name: str) -> "Value":
        """A field, or an item of a pair. One that is not there is empty."""
        if isinstance(self.raw, list) and name.isdigit():
            return self._like(next(iter(self.raw[int(name) :]), None))
        found = self._fields[name] if name in self._fields else self._by_key.get(key(name))
        inner = Value(
            found, self.usage, f"{self.name}.{name}" if self.path else name, (*self.path, key(name))
        )
        self.usage.entered.add(inner.path)
        if isinstance(found, Fault):
            raise ValueError(f"{inner.name} {found.cause}")
        return inner

    def at(self, paths: str) -> list["Value"]:
        """What stands at paths such as `a.b c`. A step through a list visits each item.

        The step `*` is every object or list in an object, and `*-en` is all of those but `en`.
        """
        found = []
        for path in paths.split():
            first, *rest = path.split(".")
            values = self._step(first)
            for step in rest:
                values = [inner for value in values for item in value.items() for inner in item._step(step)]
            found += values
        return found

    def each(self, paths: str) -> list["Value"]:
        """The items of the lists at the paths. With no path, the value itself."""
        return [item for value in self.at(paths) for item in value.items()] if paths else [self]

    def items(self) -> list["Value"]:
        return [self._like(item) for item in self.raw] if isinstance(self.raw, list) else [self]

    def text(self) -> str | None:
        value = self.raw
        if isinstance(value, list) and len(value) <= 1:
            value = value[0] if value else None
        # CounterFact's answers are {"str": ..., "id": ...}.
        if isinstance(value, dict) and "str" in map(key, value):
            return self._like(value)["str"].text()
        self.usage.read.add(self.path)
        if isinstance(value, bool):
            return str(value).lower()
        if value is not None and not isinstance(value, str):
            what = "several values" if isinstance(value, list) else "no text"
            raise ValueError(f"{self.name} holds {what}; give one")
        if value and len(value) > MOST_CHARACTERS_IN_CELL:
            raise ValueError(
                f"{self.name} has {len(value):,} characters, and may have {MOST_CHARACTERS_IN_CELL:,}"
            )
        return (value or "").strip() or None

    def texts(self) -> list[str]:
        """A list, a list of lists as in KnowEdit, a list in one cell as pandas saves it, or one text."""
        listed = self
        if isinstance(self.raw, str) and _TEXTS.fullmatch(cell := self.text() or ""):
            try:
                listed = self._like(ast.literal_eval(cell))
            except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
                raise ValueError(f"{self.name} looks like a list, but is not a list of texts") from None
        return [text for item in listed.items() for inner in item.items() if (text := inner.text())]

    def split(self) -> list[str]:
        """As `texts`, where one cell may also hold several on lines or between bars."""
        if isinstance(self.raw, str) and not _TEXTS.fullmatch(cell := self.text() or ""):
            return [part.strip() for part in re.split(r"[\n|]", cell) if part.strip()]
        return self.texts()

    def _like(self, raw: Any) -> "Value":
        return Value(raw, self.usage, self.name, self.path)

    def _step(self, step: str) -> list["Value"]:
        if not step.startswith("*"):
            return [self[step]]
        nested = [name for name, inner in self._fields.items() if isinstance(inner, dict | list)]
        return [self[name] for name in nested if key(name) != key(step)]

    @property
    def _fields(self) -> dict[str, Any]:
        return self.raw if isinstance(self.raw, dict) else {}

    @cached_property
    def _by_key(self) -> dict[str, Any]:
        return {key(name): value for name, value in self._fields.items()}
