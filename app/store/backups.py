"""A backup is a data folder that needs nothing else: the records, the artifacts and the base weights."""

import fcntl
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import Connection, delete, select
from sqlalchemy.exc import DBAPIError

from factpatch.app import sources
from factpatch.app.errors import Conflict, NotFound
from factpatch.app.store import claims, garbage, records, verification
from factpatch.app.store.blobs import Blobs, Damaged
from factpatch.app.store.db import Store
from factpatch.app.store.folder import Folder
from factpatch.app.store.tables import DeclineRow, ModelRow, WorkerRow
from factpatch.models.specs import pinning
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.checkpoints import CheckpointInfo

_MARK = "BACKUP"
_NOTE = "This folder is a backup. `factpatch restore FOLDER` restores it.\n"


@dataclass
class Copied:
    artifacts: int = 0
    bases: int = 0
    faults: list[str] = field(default_factory=list)


def back_up(store: Store, folder: Path, *, weights: bool = True, replace: bool = False) -> Copied:
    """An earlier backup in the folder is added to, and stays whole until the new records replace its own.

    What is damaged is reported and left out, since the rest is then worth saving all the more.
    """
    if folder.exists() and not (folder / _MARK).is_file() and (folder.is_file() or any(folder.iterdir())):
        detail = f"{folder} is taken by other files. Name an empty folder, or an earlier backup."
        raise Conflict("not-a-backup", detail)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / _MARK).write_text(_NOTE)
    settings = records.plain(folder)
    blobs = Blobs(settings)
    with (folder / _MARK).open("a") as mark, blobs.scratch() as scratch:
        # One at a time, or a slow backup would put its records over those of a later one.
        fcntl.flock(mark, fcntl.LOCK_EX)
        # The records come first, since a file is stored before the row that refers to it.
        with _snapshot(store, scratch) as taken:
            if settings.sqlite_file.exists() and not replace:
                _demand_continuation(taken, folder, scratch / "earlier")
            copied = _copy_artifacts(taken, store.blobs, blobs)
            for digest, named in _bases(taken).items() if weights else ():
                model = named[0]
                places = (_locate(each, store.blobs) for each in named)
                if _is_base(model, blobs.base(digest)) or any(_copy_base(model, at, blobs) for at in places):
                    copied.bases += 1
                elif model.retired_at is None:
                    copied.faults.append(
                        f"The base weights of {model.name} ({model.source}) are not here, or have changed. "
                        "Run this where a worker runs, or give --no-weights."
                    )
        Folder(folder).move_in(settings.sqlite_file.name, records.plain(scratch).sqlite_file)
    return copied


def restore(folder: Path, store: Store, *, weights: bool = True, salvage: bool = False) -> Copied:
    """The backup is only read. No record is restored if a part is damaged, unless `salvage` is set."""
    settings = records.plain(folder)
    if not settings.sqlite_file.is_file():
        raise NotFound("not-a-backup", f"{folder} holds no {settings.sqlite_file.name}, so it is no backup.")
    with store.read() as session:
        _demand_empty(store, session.connection())
    blobs = Blobs(settings)
    with tempfile.TemporaryDirectory() as scratch, _earlier(folder, Path(scratch)) as taken:
        copied = _copy_artifacts(taken, blobs, store.blobs)
        for digest, (model, *_) in _bases(taken).items() if weights else ():
            if (base := blobs.base(digest)) and _copy_base(model, base, store.blobs):
                copied.bases += 1
            elif base:
                copied.faults.append(f"The base weights of {model.name}, in {base}, are damaged.")
        if copied.faults and not salvage:
            raise Conflict(
                "damaged-backup",
                f"Nothing was restored. {' '.join(copied.faults)} "
                "Use another backup, or give --salvage to restore the rest.",
            )
        with taken.engine.connect() as source, store.transition() as session:
            _demand_empty(store, session.connection())
            records.copy(source, session.connection())
    return copied


def _demand_continuation(taken: Store, folder: Path, scratch: Path) -> None:
    """The new records must have the whole history of those in the folder."""
    try:
        with _earlier(folder, scratch) as earlier:
            lost = records.lacking(taken, earlier)
    except (sqlite3.Error, DBAPIError) as error:
        detail = f"The records in {folder} cannot be read: {getattr(error, 'orig', error)}."
        raise Conflict("damaged-backup", f"{detail} Name another folder, or give --replace.") from error
    if lost:
        counts = ", ".join(f"{name}: {count:,}" for name, count in lost.items())
        raise Conflict(
            "other-history",
            f"Nothing was backed up. {folder} holds records that this installation lacks ({counts}), "
            "so it is the backup of another, or of a later state of this one. "
            "Restore it, name another folder, or give --replace to discard its records.",
        )


def _demand_empty(store: Store, connection: Connection) -> None:
    if not records.is_empty(connection):
        detail = f"There are records in {store.place} already. Restore into an empty installation."
        raise Conflict("not-empty", detail)


@contextmanager
def _earlier(folder: Path, scratch: Path) -> Iterator[Store]:
    """A copy of a backup's records, since those from an older version are migrated first."""
    scratch.mkdir(exist_ok=True)
    backup = Store(records.plain(folder))
    try:
        with _snapshot(backup, scratch) as taken:
            yield taken
    finally:
        backup.engine.dispose()


@contextmanager
def _snapshot(store: Store, folder: Path) -> Iterator[Store]:
    """Without the workers, whose jobs are queued again."""
    taken = records.snapshot(store, folder)
    try:
        with taken.transition() as session:
            for job in claims.running(session):
                claims.release(session, job)
            for row in (WorkerRow, DeclineRow):
                session.execute(delete(row))
        yield taken
    finally:
        taken.engine.dispose()


def _copy_artifacts(taken: Store, source: Blobs, target: Blobs) -> Copied:
    with taken.read() as session:
        copied = Copied(faults=verification.check_chains(session)[1])
        digests = garbage.referenced(session)
    for digest in sorted(digests):
        try:
            target.copy_from(source, digest)
            copied.artifacts += 1
        except Damaged as damage:
            copied.faults.append(f"{source.where(digest)} is {damage.state}.")
    return copied


def _bases(taken: Store) -> dict[str, list[ModelRow]]:
    """The models of each set of weights, the retired ones last."""
    with taken.read() as session:
        found = session.scalars(select(ModelRow).where(ModelRow.digest.is_not(None))).all()
    named: dict[str, list[ModelRow]] = {}
    for model in sorted(found, key=lambda model: model.retired_at is not None):
        named.setdefault(model.digest or "", []).append(model)
    return named


def _locate(model: ModelRow, blobs: Blobs) -> Path | None:
    """Where a worker on this host would load it from. Nothing is downloaded from the hub."""
    if restored := blobs.base(model.digest or ""):
        return restored
    if sources.is_folder(model.source):
        return Path(model.source)
    # A gateway's image has no hub library.
    with suppress(ImportError):
        from huggingface_hub import try_to_load_from_cache

        commit = CheckpointInfo.model_validate(model.checkpoint).hub_commit
        if isinstance(config := try_to_load_from_cache(model.source, "config.json", revision=commit), str):
            return Path(config).parent
    return None


def _is_base(model: ModelRow, folder: Path | None) -> bool:
    pinned = CheckpointInfo.model_validate(model.checkpoint).digests.model_dump()
    with suppress(Refusal):
        return folder is not None and pinning.file_digests(folder).items() <= pinned.items()
    return False


def _copy_base(model: ModelRow, folder: Path | None, target: Blobs) -> bool:
    if folder is None or not _is_base(model, folder):
        return False
    target.keep_base(model.digest or "", pinning.files(folder))
    return True
