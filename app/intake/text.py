"""Bytes to text."""

import re
from typing import NamedTuple

from bs4.dammit import UnicodeDammit

from factpatch.app.intake.limits import unreadable

_LEGACY = "windows-1252"
_REMEDY = "Save it as UTF-8, or give its `encoding`, such as cp1251 or utf-16-le."


class Decoded(NamedTuple):
    text: str
    """With Unix line ends."""
    encoding: str
    warnings: list[str]


def decode(content: bytes, encoding: str | None) -> Decoded:
    if content and encoding is None:
        found = UnicodeDammit(content, user_encodings=["utf-8", _LEGACY])
        text, used = found.unicode_markup or "", str(found.original_encoding)
        used = "unknown" if found.contains_replacement_characters else used
    else:
        text = _as(content, used := encoding or "utf-8")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip():
        raise unreadable("The file is empty.")
    if (at := text.find("\0")) >= 0:
        raise unreadable(f"Line {_line(text, at)} holds a NUL, so the file is binary or UTF-16. {_REMEDY}")
    odd = None if encoding or used.startswith("utf") else re.search(r"[^\0-\x7f]", text)
    if odd is None:
        return Decoded(text, used, [])
    # Western text has no such runs. Other alphabets do, when they are read as if they were Western.
    if used != _LEGACY or re.search(r"[^\0-\x7f]{4}", text):
        raise unreadable(f"Line {_line(text, odd.start())} is neither UTF-8 nor Windows-1252. {_REMEDY}")
    sample = text[max(0, odd.start() - 15) : odd.end() + 15]
    warning = f"It was read as Windows-1252, so line {_line(text, odd.start())} has {sample!r}."
    return Decoded(text, used, [f"{warning} If that is wrong, give the file's `encoding`."])


def _as(content: bytes, encoding: str) -> str:
    try:
        text = content.decode(encoding)
        text.encode()
    except (LookupError, ValueError) as error:
        raise unreadable(f"The file cannot be read as {encoding!r}: {error}.", "encoding") from None
    return text


def _line(text: str, at: int) -> int:
    return text.count("\n", 0, at) + 1
