"""These commands open the database and the artifacts themselves, so give them the service's settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from factpatch.app.cli import display
from factpatch.app.cli.params import DataDir, given
from factpatch.app.errors import Problem
from factpatch.app.settings import Settings

if TYPE_CHECKING:
    from factpatch.app.store.backups import Copied

Backup = Annotated[Path, typer.Argument(help="The backup's folder.")]
Weights = Annotated[bool, typer.Option(help="Copy the models' base weights too.")]


def backup(
    folder: Backup,
    weights: Weights = True,
    replace: Annotated[
        bool, typer.Option("--replace", help="Go on although records in the backup would be lost.")
    ] = False,
    data_dir: DataDir = None,
) -> None:
    """Copy the records, artifacts and base weights to a folder, or renew one. The service may go on."""
    from factpatch.app.store import backups
    from factpatch.app.store.migrate import open_existing

    store = open_existing(Settings(**given(data_dir=data_dir)))
    with _copying():
        copied = backups.back_up(store, folder.expanduser().resolve(), weights=weights, replace=replace)
    _report(f"Backed up {store.place} to {folder}", copied)


def restore(
    folder: Backup,
    weights: Weights = True,
    salvage: Annotated[bool, typer.Option("--salvage", help="Go on although a part is damaged.")] = False,
    data_dir: DataDir = None,
) -> None:
    """Restore a backup into an empty installation, on either database and any store of artifacts."""
    from factpatch.app.store import backups
    from factpatch.app.store.migrate import open_store

    store = open_store(Settings(**given(data_dir=data_dir)))
    with _copying():
        copied = backups.restore(folder.expanduser().resolve(), store, weights=weights, salvage=salvage)
    _report(f"Restored {folder} into {store.place}", copied)


@contextmanager
def _copying() -> Iterator[None]:
    import sqlite3

    from sqlalchemy.exc import DBAPIError

    try:
        yield
    except (OSError, sqlite3.Error, DBAPIError) as error:
        raise Problem("not-copied", f"The copy failed: {getattr(error, 'orig', error)}") from error


def _report(done: str, copied: "Copied") -> None:
    for fault in copied.faults:
        display.say(fault, style="red")
    counts = f"{done} (artifacts: {copied.artifacts}, base checkpoints: {copied.bases})"
    if copied.faults:
        display.say(f"{counts}, but for the above.", style="bold red")
        raise typer.Exit(1)
    display.say(f"{counts}.", style="bold green")
