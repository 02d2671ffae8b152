"""Files: artifacts, named by their content's hash, and the checkpoints of running jobs."""

import hashlib
import os
import uuid
from pathlib import Path

from factpatch.app.errors import Problem


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._checkpoints = folder / "checkpoints"

    def put(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        _write(self._path(digest), content)
        return digest

    def get(self, digest: str) -> bytes:
        content = _read(self._path(digest))
        if content is None or hashlib.sha256(content).hexdigest() != digest:
            state = "missing" if content is None else "damaged"
            raise Problem(f"artifact-{state}", f"The artifact {digest} is {state}. Restore it from a backup.")
        return content

    def save_checkpoint(self, job: str, content: bytes) -> None:
        _write(self._checkpoints / job, content)

    def load_checkpoint(self, job: str) -> bytes | None:
        return _read(self._checkpoints / job)

    def checkpointed_jobs(self) -> set[str]:
        return {path.name for path in self._checkpoints.glob("[!.]*")}

    def drop_checkpoint(self, job: str) -> None:
        (self._checkpoints / job).unlink(missing_ok=True)

    def _path(self, digest: str) -> Path:
        return self._folder / digest[:2] / digest


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def _write(path: Path, content: bytes) -> None:
    """Whole or not at all, and on disk before the database refers to it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
