"""The README and the pages of docs/, taken apart."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^ *(```+|~~~+)(\w*)[^\n]*\n(.*?)^ *\1", re.MULTILINE | re.DOTALL)


def read(page):
    return page.read_text("utf-8")


def prose(page):
    return _BLOCK.sub("", read(page))


def commands(text):
    """(language, source) for each line of shell, and for each other block that is not plain data."""
    for _, language, source in _BLOCK.findall(text):
        if language == "sh":
            yield from ((language, line) for line in source.replace("\\\n", "").splitlines() if line.strip())
        elif language not in ("json", "text"):
            yield language, source
