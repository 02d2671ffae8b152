"""Files in a folder, each written whole or not at all, and on disk before the database refers to it."""

import errno
import math
import os
import shutil
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from factpatch.app.errors import DiskFull
from factpatch.app.sizes import readable


def free_bytes(path: Path) -> int:
    """What this process may still write where the path is, or would be."""
    disk = os.statvfs(next(each for each in (path, *path.parents) if each.exists()))
    return disk.f_frsize * (disk.f_bavail if os.geteuid() else disk.f_bfree) if disk.f_blocks else 2**62


def demand_room(path: Path, size: int, what: str) -> None:
    if size > (free := free_bytes(path)):
        raise DiskFull(
            "disk-full",
            f"{what} needs {readable(size)} on the disk of {path}, which has {readable(free)} free. "
            "Free some space, and send the request again.",
        )


def is_full(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._scratch = root / "scratch"

    def where(self, key: str) -> str:
        return str(self.root / key)

    def probe(self) -> None:
        """A folder is made when it is first written."""

    def write(self, key: str, content: bytes) -> None:
        self._write(key, len(content), lambda path: path.write_bytes(content))

    def copy_in(self, key: str, path: Path) -> None:
        self._write(key, path.stat().st_size, lambda partial: shutil.copyfile(path, partial))

    def move_in(self, key: str, path: Path) -> None:
        _sync(path)
        _move(path, self.root / key)

    @contextmanager
    def open(self, key: str) -> Iterator[IO[bytes]]:
        with (self.root / key).open("rb") as file:
            yield file

    def renew(self, key: str) -> bool:
        try:
            os.utime(self.root / key)
        except FileNotFoundError:
            return False
        return True

    def listing(self, prefix: str = "") -> dict[str, float]:
        return {
            Path(folder, name).relative_to(self.root).as_posix(): _written(Path(folder, name))
            for folder, _, names in os.walk(self.root / prefix)
            for name in names
        }

    def delete(self, key: str) -> None:
        (self.root / key).unlink(missing_ok=True)

    def remove(self, key: str, written_before: float) -> None:
        """It is set aside before its age is read, so a file that is stored again meanwhile stays."""
        # Beside itself, since a full disk has no room for a new folder.
        path = self.root / key
        with suppress(FileNotFoundError):
            aside = path.rename(_hidden(path))
            if _written(aside) >= written_before:
                _move(aside, path)
            aside.unlink()

    def tidy(self, written_before: float, kept: Collection[str] = ()) -> None:
        """Removes what killed processes left half written."""
        for folder in self._scratch.glob("*"):
            if _written(folder) < written_before:
                shutil.rmtree(folder, ignore_errors=True)
        for partial in self.root.rglob("." + "[0-9a-f]" * 32):
            if _written(partial) < written_before:
                partial.unlink(missing_ok=True)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder on the same file system."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=self._scratch) as folder:
            yield Path(folder)

    def _write(self, key: str, size: int, fill: Callable[[Path], object]) -> None:
        """A file that cannot fit is not begun, since the database may share the disk."""
        demand_room(self.root, size, "Storing a file")
        partial = _hidden(self.root / key)
        try:
            partial.parent.mkdir(parents=True, exist_ok=True)
            fill(partial)
            self.move_in(key, partial)
        except OSError as error:
            if not is_full(error):
                raise
            detail = (
                f"The disk of {self.root} is full, so a file of {readable(size)} could not be stored. "
                "Free some space, and send the request again."
            )
            raise DiskFull("disk-full", detail) from error
        finally:
            partial.unlink(missing_ok=True)


def _hidden(beside: Path) -> Path:
    return beside.with_name(f".{uuid.uuid4().hex}")


def _written(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return math.inf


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
