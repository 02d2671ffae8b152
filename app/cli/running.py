"""The commands that run the service."""

import os
import socket
from typing import Annotated

import typer

from factpatch.app.cli import display
from factpatch.app.cli.params import DataDir, given
from factpatch.app.importing import gc_paused
from factpatch.app.settings import Settings


def serve(
    host: Annotated[str | None, typer.Option(help="By default 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(help="By default 8000. 0 takes a free one.")] = None,
    data_dir: DataDir = None,
    workers: Annotated[int | None, typer.Option(help="Worker processes to run. By default 2.")] = None,
    model: Annotated[
        list[str] | None, typer.Option(metavar="NAME=SOURCE", help="Register it if new.")
    ] = None,
) -> None:
    """Run the gateway and its workers."""
    with gc_paused():
        from factpatch.app.process import start_logging, stop_on_signals
        from factpatch.app.service import running

    settings = Settings(**given(host=host, port=port, data_dir=data_dir, workers=workers, model=model))
    start_logging(settings.log_level, settings.log_format)
    stopping = stop_on_signals()
    with running(settings) as url:
        display.say(f"factpatch is serving at {url} (API reference: {url}/docs)", style="bold")
        stopping.wait()


def worker(
    lanes: Annotated[str | None, typer.Option(help="interactive, batch, or by default both.")] = None,
    models: Annotated[str | None, typer.Option(help="Take only these models' work, with commas.")] = None,
    data_dir: DataDir = None,
    device: Annotated[str | None, typer.Option(help="auto, cpu, cuda or cuda:N.")] = None,
    dtype: Annotated[str | None, typer.Option(help="auto, float32, bfloat16 or float16.")] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Only exit with 0 if one lives on this host.")
    ] = False,
) -> None:
    """Run one worker. It exits when it cannot go on safely, so have something restart it."""
    from factpatch.app.store.migrate import open_store
    from factpatch.app.supervisor import WORKER_COMMAND, worker_environment

    settings = Settings(
        **given(lanes=lanes, worker_models=models, data_dir=data_dir, device=device, dtype=dtype)
    )
    if check:
        raise typer.Exit(not _has_worker_here(settings))
    store = open_store(settings)
    store.blobs.probe()
    store.engine.dispose()
    os.execve(WORKER_COMMAND[0], WORKER_COMMAND, worker_environment(settings))


def _has_worker_here(settings: Settings) -> bool:
    from sqlalchemy.exc import DBAPIError

    from factpatch.app.store import workers
    from factpatch.app.store.db import Store

    try:
        with Store(settings).read() as session:
            return any(each.host == socket.gethostname() for each in workers.live(session))
    except DBAPIError as error:
        display.complain(f"Cannot read the database: {error.orig}")
        return False


def migrate(data_dir: DataDir = None) -> None:
    """Bring the database to this version's schema. `serve` and `worker` also do."""
    from factpatch.app.store.migrate import open_store

    open_store(Settings(**given(data_dir=data_dir)))
    display.say("The database is up to date.")
