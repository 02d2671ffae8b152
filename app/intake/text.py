"""Bytes to text."""

import re
from typing import NamedTuple

from bs4.dammit import UnicodeDammit

from factpatch.app.intake.limits import unreadable

_REMEDY = "Save it as UTF-8, or give its `encoding`, such as cp1251 or utf-16-le."


class Decoded(NamedTuple):
    text: str
    """With Unix line ends."""
    encoding: str
    warnings: list[str]


def decode(content: bytes, encoding: str | None) -> Decoded:
    found = UnicodeDammit(content, [encoding] if encoding else [], user_encodings=["utf-8", "windows-1252"])
    text = (found.unicode_markup or "").removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    used = str(found.original_encoding)
    if not text.strip():
        raise unreadable("The file is empty.")
    if encoding and used != found.find_codec(encoding):
        raise unreadable(f"The file cannot be read as {encoding!r}. {_REMEDY}", "encoding")
    if found.contains_replacement_characters:
        raise unreadable(f"The file is binary, or its encoding is unknown. {_REMEDY}")
    if bad := re.search(r"[\0\ud800-\udfff]", text):
        raise unreadable(f"Line {_line(text, bad)} holds {bad[0]!a}, which is not text. {_REMEDY}")
    if encoding or used.startswith("utf") or not (odd := re.search(r"[^\0-\x7f]", text)):
        return Decoded(text, encoding or used, [])
    line, sample = _line(text, odd), text[max(0, odd.start() - 15) : odd.end() + 15]
    warning = f"The file is not UTF-8. It was read as {used}, so line {line} has {sample!r}."
    return Decoded(text, used, [f"{warning} If that is wrong, give the file's `encoding`."])


def _line(text: str, found: re.Match[str]) -> int:
    return text.count("\n", 0, found.start()) + 1
