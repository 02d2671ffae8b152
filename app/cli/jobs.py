from itertools import islice
from typing import Annotated

import typer

from factpatch.app.cli import display
from factpatch.app.cli.following import follow
from factpatch.app.cli.params import DEFAULT_URL, Json, Limit, Url, connect

group = typer.Typer()
Filter = Annotated[str | None, typer.Option(help="Show only these.")]


@group.callback(invoke_without_command=True)
def list_jobs(
    context: typer.Context,
    model: Filter = None,
    kind: Filter = None,
    status: Filter = None,
    limit: Limit = 20,
    json: Json = False,
    url: Url = DEFAULT_URL,
) -> None:
    """List the newest jobs, or follow or cancel one."""
    context.default_map = {name: {"url": url, "json": json} for name in ("follow", "cancel")}
    if context.invoked_subcommand is None:
        with connect(url) as client:
            jobs = list(islice(client.jobs(model=model, kind=kind, status=status), limit))
        display.listing(json, jobs, ["id", "kind", "status"], [(j.id, j.kind, j.message) for j in jobs])


@group.command("follow")
def follow_job(id: str, json: Json = False, url: Url = DEFAULT_URL) -> None:
    """Show a job's progress until it ends."""
    with connect(url) as client:
        follow(client, client.job(id))
        display.outcome(json, job := client.job(id), job.message)


@group.command()
def cancel(id: str, json: Json = False, url: Url = DEFAULT_URL) -> None:
    """Cancel a job."""
    with connect(url) as client:
        display.outcome(json, job := client.cancel(id), job.message)


def workers(json: Json = False, url: Url = DEFAULT_URL) -> None:
    """List the live workers."""
    with connect(url) as client:
        found = list(client.workers())
    rows = [
        (w.id, w.host, ", ".join(w.lanes), ", ".join(w.takes or ["any"]), ", ".join(w.models), w.job)
        for w in found
    ]
    display.listing(json, found, ["id", "host", "lanes", "takes", "loaded", "job"], rows)
