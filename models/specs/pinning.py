"""Which files make up a checkpoint, and their digests. It needs no torch, so backups use it too."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from factpatch.models.specs.base import Refusal

CONFIG_FILES = ["config.json", "generation_config.json"]
TOKENIZER_FILES = [
    "added_tokens.json",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
]
INDEX = "model.safetensors.index.json"
TEMPLATE = "chat_template.jinja"
COMPANIONS = [
    "LICEN[CS]E*",
    "COPYING*",
    "NOTICE*",
    "USE_POLICY*",
    "*processor_config.json",
    "chat_template.json",
]
"""Patterns of the files that go with an export. Loading reads none of them, so no digest covers them."""


def files(folder: Path) -> dict[str, Path]:
    """All that loading reads or an export keeps, by their paths within the folder."""
    named = (folder / name for name in (*CONFIG_FILES, *TOKENIZER_FILES, INDEX, TEMPLATE))
    paths = [*named, *weight_files(folder), *folder.glob("additional_chat_templates/*.jinja")]
    paths += [path for pattern in COMPANIONS for path in folder.glob(pattern)]
    return {path.relative_to(folder).as_posix(): path for path in paths if path.is_file()}


def file_digests(folder: Path, known: Mapping[str, str] | None = None) -> dict[str, str]:
    """Those of `Digests` that come from the files alone. `known` are the folder's `checksums`."""
    known = known or checksums(folder)
    parts = {
        "weights": [*(path.name for path in weight_files(folder)), INDEX],
        "config": CONFIG_FILES,
        "tokenizer": TOKENIZER_FILES,
    }
    return {
        part: hashlib.sha256(
            b"".join(n.encode() + bytes.fromhex(known[n]) for n in names if n in known)
        ).hexdigest()
        for part, names in parts.items()
    }


def checksums(folder: Path, names: Iterable[str] | None = None) -> dict[str, str]:
    """The SHA-256 of each of these files that the folder has, or of all its `files`."""
    found = {}
    for name in sorted(files(folder) if names is None else names):
        if (folder / name).is_file():
            with (folder / name).open("rb") as file:
                found[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return found


def weight_files(folder: Path) -> list[Path]:
    names = {"model.safetensors"}
    if not (folder / "model.safetensors").is_file() and (folder / INDEX).is_file():
        index = read_json(folder / INDEX)
        with reading(folder):
            names = set(map(str, index["weight_map"].values()))
    for name in names:
        if Path(name).name != name or not name.endswith(".safetensors") or not (folder / name).is_file():
            raise Refusal(
                "bad-checkpoint",
                f"{folder.name} has no {name}. Only safetensors are read, since a pickle can run code.",
                field="source",
            )
    return [folder / name for name in sorted(names)]


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        return dict(json.loads(path.read_bytes()))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The readers raise many types, and tokenizers a bare Exception.
        if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
            raise
        raise Refusal("bad-checkpoint", f"{path.name} cannot be read: {error}", field="source") from error
