from pathlib import PurePath

from factpatch.app.errors import Invalid

_TABLES = {".csv", ".tsv", ".xlsx", ".json", ".jsonl"}


def read_corpus(content: bytes, name: str) -> str:
    """A UTF-8 file's text, with Unix line ends. A table is refused: its markup would pass for prose."""
    if (suffix := PurePath(name).suffix.lower()) in _TABLES:
        raise _refusal(f"{suffix} files are not supported. Upload a corpus as plain text.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _refusal(f"Line {line} is not UTF-8. Save the file as UTF-8 plain text.") from None
    if "\0" in text:
        raise _refusal("The file holds a NUL, so it is binary or UTF-16. Save it as UTF-8 plain text.")
    if not text.strip():
        raise _refusal("The file is empty. Upload some text.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _refusal(detail: str) -> Invalid:
    return Invalid("unreadable-file", detail, field="file")
