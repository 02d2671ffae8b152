"""Models and their history."""

from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from factpatch.app.cli import display
from factpatch.app.cli.following import follow
from factpatch.app.cli.params import DEFAULT_URL, Limit, Note, Url
from factpatch.app.client import Client
from factpatch.app.schemas.models import Registration, Revision, Rollback

group = typer.Typer()


@group.callback(invoke_without_command=True)
def list_models(context: typer.Context, url: Url = DEFAULT_URL) -> None:
    """List the models, or add or retire one."""
    context.default_map = {name: {"url": url} for name in ("add", "retire")}
    if context.invoked_subcommand is None:
        with Client(url) as client:
            rows = [(model.name, model.status, model.head, model.source) for model in client.models()]
        display.table(["name", "status", "head", "source"], rows)


@group.command()
def add(
    name: str,
    source: Annotated[str, typer.Argument(help="A Hugging Face repository, or a folder.")],
    url: Url = DEFAULT_URL,
) -> None:
    """Register a model."""
    # The service may have been started in another folder.
    source = str(Path(source).resolve()) if Path(source).is_dir() else source
    with Client(url) as client:
        found = follow(client, client.register(Registration(name=name, source=source)))
    display.say(f"Registered {name}: {found.architecture}, {found.parameters:,} parameters.")


@group.command()
def retire(name: str, url: Url = DEFAULT_URL) -> None:
    """Stop serving a model, for good. Its log and its name are kept."""
    with Client(url) as client:
        display.say(f"Retired {client.retire(name).name}.")


def log(model: str, limit: Limit = 20, url: Url = DEFAULT_URL) -> None:
    """Show a model's revisions, newest first."""
    with Client(url) as client:
        rows = [
            (revision.number, display.moment(revision.created_at), _change(client, revision), revision.note)
            for revision in islice(client.revisions(model), limit)
        ]
    display.table(["revision", "when", "change", "note"], rows)


def rollback(
    model: str,
    to: Annotated[int, typer.Argument(help="The revision to return to. 0 is the base.")],
    note: Note = None,
    url: Url = DEFAULT_URL,
) -> None:
    """Return a model to an earlier revision, as a new revision."""
    with Client(url) as client:
        return_to(client, model, Rollback(to=to, note=note))


def return_to(client: Client, model: str, request: Rollback) -> None:
    result = client.wait(client.rollback(model, request))
    display.say(f"{model}@{result.revision} has the weights and facts of {model}@{result.restores}.")
    for edit in result.interrupted:
        display.say(f"Edit {edit} had not ended, and failed.", style="yellow")


def _change(client: Client, revision: Revision) -> str:
    if revision.kind != "edit":
        return "the base" if revision.restores is None else f"rolled back to {revision.restores}"
    result = client.wait(client.stored_edit(revision.job))
    first, more = result.facts[0], result.counts.held + result.counts.missed - 1
    return f"{first.prompt} → {first.target}" + (f", and {more} more" if more else "")
