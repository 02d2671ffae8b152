from itertools import islice

import typer

from factpatch.app.cli import display
from factpatch.app.cli.following import follow
from factpatch.app.cli.params import DEFAULT_URL, Limit, Url
from factpatch.app.client import Client

group = typer.Typer()


@group.callback(invoke_without_command=True)
def list_jobs(context: typer.Context, limit: Limit = 20, url: Url = DEFAULT_URL) -> None:
    """List the newest jobs, or follow or cancel one."""
    context.default_map = {name: {"url": url} for name in ("follow", "cancel")}
    if context.invoked_subcommand is None:
        with Client(url) as client:
            rows = [(job.id, job.kind, job.message) for job in islice(client.jobs(), limit)]
        display.table(["id", "kind", "status"], rows)


@group.command("follow")
def follow_job(id: str, url: Url = DEFAULT_URL) -> None:
    """Show a job's progress until it ends."""
    with Client(url) as client:
        follow(client, client.job(id))
        display.say(client.job(id).message)


@group.command()
def cancel(id: str, url: Url = DEFAULT_URL) -> None:
    """Cancel a job."""
    with Client(url) as client:
        display.say(client.cancel(id).message)
