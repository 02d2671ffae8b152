"""Files: artifacts, named by their content's hash, and the checkpoints of running jobs."""

import hashlib
import math
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from factpatch.app.errors import Problem


class Damaged(Problem):
    def __init__(self, digest: str, state: Literal["missing", "damaged"]) -> None:
        super().__init__(f"artifact-{state}", f"The artifact {digest} is {state}. Restore it from a backup.")
        self.state = state


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._checkpoints = folder / "checkpoints"
        self._scratch = folder / "scratch"

    def put(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        _write(self.path(digest), content)
        return digest

    def adopt(self, path: Path) -> str:
        """Moves a file in from a scratch folder."""
        digest = _digest(path)
        _sync(path)
        _move(path, self.path(digest))
        return digest

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder on the artifacts' own file system."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=self._scratch) as folder:
            yield Path(folder)

    def get(self, digest: str) -> bytes:
        content = _read(self.path(digest))
        if content is None or hashlib.sha256(content).hexdigest() != digest:
            raise Damaged(digest, "missing" if content is None else "damaged")
        return content

    def check(self, digest: str) -> None:
        try:
            if _digest(self.path(digest)) != digest:
                raise Damaged(digest, "damaged")
        except FileNotFoundError:
            raise Damaged(digest, "missing") from None

    def path(self, digest: str) -> Path:
        return self._folder / digest[:2] / digest

    def renew(self, digest: str) -> bool:
        """Starts the file's grace period again, as storing it does. False if it is gone."""
        try:
            os.utime(self.path(digest))
        except FileNotFoundError:
            return False
        return True

    def written_between(self, first: float, last: float) -> set[str]:
        files = self._folder.glob("[0-9a-f]" * 2 + "/" + "[0-9a-f]" * 64)
        return {path.name for path in files if first <= _written(path) < last}

    def remove(self, digest: str, written_before: float) -> None:
        """It is set aside before its age is read, so a file that is stored again meanwhile stays."""
        with suppress(FileNotFoundError), self.scratch() as folder:
            aside = self.path(digest).rename(folder / digest)
            if _written(aside) >= written_before:
                _move(aside, self.path(digest))

    def remove_debris(self, written_before: float) -> None:
        """What killed processes left half written."""
        for folder in self._scratch.glob("*"):
            if _written(folder) < written_before:
                shutil.rmtree(folder, ignore_errors=True)
        for partial in self._folder.glob("*/." + "[0-9a-f]" * 32):
            if _written(partial) < written_before:
                partial.unlink(missing_ok=True)

    def save_checkpoint(self, job: str, content: bytes) -> None:
        _write(self._checkpoints / job, content)

    def load_checkpoint(self, job: str) -> bytes | None:
        return _read(self._checkpoints / job)

    def checkpointed_jobs(self) -> set[str]:
        return {path.name for path in self._checkpoints.glob("[!.]*")}

    def drop_checkpoint(self, job: str) -> None:
        (self._checkpoints / job).unlink(missing_ok=True)


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _written(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return math.inf


def _write(path: Path, content: bytes) -> None:
    """Whole or not at all, and on disk before the database refers to it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}")
    try:
        partial.write_bytes(content)
        _sync(partial)
        _move(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _move(source: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    source.replace(path)
    _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
