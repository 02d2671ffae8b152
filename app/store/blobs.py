"""Files: artifacts, named by their content's hash, restored base weights, and running jobs' checkpoints."""

import hashlib
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Literal, Protocol

from factpatch.app.errors import Problem, Unreachable
from factpatch.app.settings import Settings
from factpatch.app.store.folder import Folder, demand_room

_ARTIFACT = re.compile("[0-9a-f]{2}/([0-9a-f]{64})")
_CHECKPOINTS = "checkpoints/"
_WHOLE = "whole"
"""Written last, so that half of a base is never taken for all of it."""
_CHUNK = 2**20
_REMEMBERED_FROM = 2**28


class Damaged(Problem):
    def __init__(self, digest: str, state: Literal["missing", "damaged"]) -> None:
        super().__init__(f"artifact-{state}", f"The artifact {digest} is {state}. Restore it from a backup.")
        self.state = state


class Shelf(Protocol):
    """Where the files lie, by keys that are relative paths."""

    def where(self, key: str) -> str: ...

    def probe(self) -> None: ...

    def write(self, key: str, content: bytes) -> None: ...

    def copy_in(self, key: str, path: Path) -> None: ...

    def move_in(self, key: str, path: Path) -> None: ...

    def open(self, key: str) -> AbstractContextManager[IO[bytes]]:
        """Raises `FileNotFoundError`."""

    def renew(self, key: str) -> bool: ...

    def listing(self, prefix: str = "") -> dict[str, float]:
        """When each key was written."""

    def delete(self, key: str) -> None: ...

    def remove(self, key: str, written_before: float) -> None:
        """Spares a file that was stored or renewed since, even while this runs."""

    def tidy(self, written_before: float, kept: Collection[str] = ()) -> None: ...


class Blobs:
    def __init__(self, settings: Settings) -> None:
        self._local = Folder(settings.artifacts_folder)
        """With a bucket, this holds only scratch files and copies of bases."""
        self._shelf: Shelf = self._local
        if settings.bucket_url:
            from factpatch.app.store.bucket import Bucket

            self._shelf = Bucket(settings.bucket_url)
        self.remote = self._shelf is not self._local
        self._checked: dict[str, tuple[int, ...]] = {}

    def probe(self) -> None:
        """Raises if the files are out of reach."""
        self._shelf.probe()

    def answers(self) -> bool:
        try:
            self.probe()
        except Unreachable:
            return False
        return True

    def put(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        self._shelf.write(_key(digest), content)
        return digest

    def adopt(self, path: Path) -> str:
        """Takes a file from a scratch folder."""
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        self._shelf.move_in(_key(digest), path)
        return digest

    def scratch(self) -> AbstractContextManager[Path]:
        return self._local.scratch()

    def demand_room(self, size: int, what: str) -> None:
        """For an artifact that is yet to be made. A bucket has no size."""
        if not self.remote:
            demand_room(self._local.root, size, what)

    def get(self, digest: str) -> bytes:
        with self._open(digest) as file:
            content = file.read()
        if hashlib.sha256(content).hexdigest() != digest:
            raise Damaged(digest, "damaged")
        return content

    @contextmanager
    def checked_file(self, digest: str) -> Iterator[Path]:
        """A bucket's is a copy, which is then removed. A large one is hashed again only if it changed."""
        if self.remote:
            with self.scratch() as folder:
                with (folder / digest).open("wb") as file:
                    file.writelines(self.chunks(digest))
                yield folder / digest
            return
        try:
            stat = self.path(digest).stat()
            state = stat.st_ino, stat.st_size, stat.st_ctime_ns
            if self._checked.get(digest) != state:
                self.check(digest)
                if stat.st_size >= _REMEMBERED_FROM:
                    self._checked[digest] = state
            yield self.path(digest)
        except FileNotFoundError:
            raise Damaged(digest, "missing") from None

    def chunks(self, digest: str) -> Iterator[bytes]:
        """The last is held back until the hash is known, so a damaged file never arrives whole."""
        total, held = hashlib.sha256(), b""
        with self._open(digest) as file:
            while chunk := file.read(_CHUNK):
                if held:
                    yield held
                total.update(held := chunk)
        if total.hexdigest() != digest:
            raise Damaged(digest, "damaged")
        yield held

    def check(self, digest: str) -> None:
        for _ in self.chunks(digest):
            pass

    def copy_from(self, source: "Blobs", digest: str) -> None:
        """Unless it is here, and intact."""
        with suppress(Damaged):
            return self.check(digest)
        with self.scratch() as folder:
            with (folder / digest).open("wb") as file:
                file.writelines(source.chunks(digest))
            return self._shelf.move_in(_key(digest), folder / digest)

    def path(self, digest: str) -> Path:
        """Unless the artifacts are remote."""
        return self._local.root / _key(digest)

    def where(self, digest: str) -> str:
        return self._shelf.where(_key(digest))

    def renew(self, digest: str) -> bool:
        """Starts the file's grace period again, as storing it does. False if it is gone."""
        return self._shelf.renew(_key(digest))

    def written_between(self, first: float, last: float) -> set[str]:
        keys = (key for key, written in self._shelf.listing().items() if first <= written < last)
        return {found[1] for key in keys if (found := _ARTIFACT.fullmatch(key))}

    def remove(self, digest: str, written_before: float) -> None:
        self._shelf.remove(_key(digest), written_before)

    def remove_debris(self, written_before: float, kept: Collection[str] = ()) -> None:
        self._shelf.tidy(written_before, set(map(_key, kept)))
        if self.remote:
            self._local.tidy(written_before)

    def keep_base(self, digest: str, files: Mapping[str, Path]) -> None:
        for name, path in files.items():
            self._shelf.copy_in(f"bases/{digest}/{name}", path)
        self._shelf.write(f"bases/{digest}/{_WHOLE}", b"")

    def base(self, digest: str) -> Path | None:
        """The folder of a base checkpoint that came with a backup. A bucket's is fetched once."""
        prefix = f"bases/{digest}/"
        folder = self._local.root / prefix
        if self.remote and not (folder / _WHOLE).exists():
            keys = self._shelf.listing(prefix)
            if prefix + _WHOLE in keys:
                for key in sorted(keys, key=lambda key: key == prefix + _WHOLE):
                    self._fetch(key)
        return folder if (folder / _WHOLE).exists() else None

    def save_checkpoint(self, job: str, content: bytes) -> None:
        self._shelf.write(_CHECKPOINTS + job, content)

    def load_checkpoint(self, job: str) -> bytes | None:
        try:
            with self._shelf.open(_CHECKPOINTS + job) as file:
                return file.read()
        except FileNotFoundError:
            return None

    def checkpointed_jobs(self) -> set[str]:
        names = (key.removeprefix(_CHECKPOINTS) for key in self._shelf.listing(_CHECKPOINTS))
        return {name for name in names if not name.startswith(".")}

    def drop_checkpoint(self, job: str) -> None:
        self._shelf.delete(_CHECKPOINTS + job)

    @contextmanager
    def _open(self, digest: str) -> Iterator[IO[bytes]]:
        try:
            with self._shelf.open(_key(digest)) as file:
                yield file
        except FileNotFoundError:
            raise Damaged(digest, "missing") from None

    def _fetch(self, key: str) -> None:
        if ".." in Path(key).parts:
            return
        with self._shelf.open(key) as stored, self.scratch() as folder:
            with (folder / "file").open("wb") as file:
                shutil.copyfileobj(stored, file, _CHUNK)
            self._local.move_in(key, folder / "file")


def _key(digest: str) -> str:
    return f"{digest[:2]}/{digest}"
