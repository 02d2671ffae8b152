"""Which files make up a checkpoint, and their digests. It needs no torch, so backups use it too."""

import hashlib
import json
from collections.abc import Iterable, Iterator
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


def file_digests(folder: Path) -> dict[str, str]:
    """Those of `Digests` that come from the files alone."""
    return {
        "weights": _digest([*weight_files(folder), folder / INDEX]),
        "config": _digest(folder / name for name in CONFIG_FILES),
        "tokenizer": _digest(folder / name for name in TOKENIZER_FILES),
    }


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


def _digest(paths: Iterable[Path]) -> str:
    total = hashlib.sha256()
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            total.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()
