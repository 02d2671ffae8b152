"""API keys. These commands open the database itself, so the first key needs none."""

from typing import Annotated

import typer

from factpatch.app.cli import display
from factpatch.app.cli.params import DataDir, given
from factpatch.app.schemas.keys import KeyRequest
from factpatch.app.settings import Settings

group = typer.Typer(help="List, add and revoke API keys.")
Name = Annotated[str, typer.Argument(help="Who or what holds the key. The log shows it.")]


@group.callback(invoke_without_command=True)
def list_keys(context: typer.Context, data_dir: DataDir = None) -> None:
    from factpatch.app.store import keys
    from factpatch.app.store.migrate import open_existing

    context.obj = data_dir
    if context.invoked_subcommand is None:
        with open_existing(Settings(**given(data_dir=data_dir))).read() as session:
            rows = [
                (
                    k.name,
                    ", ".join(k.scopes),
                    display.moment(k.created_at),
                    k.revoked_at and display.moment(k.revoked_at),
                )
                for k in keys.listed(session)
            ]
        display.table(["name", "scopes", "made", "revoked"], rows)


@group.command()
def add(
    context: typer.Context,
    name: Name,
    scopes: Annotated[
        str, typer.Option(help="Of read, edit, audit, promote and admin, with commas.")
    ] = "read",
    data_dir: DataDir = None,
) -> None:
    """Make a key, and print it this once. From the first key on, every request needs one."""
    from factpatch.app.store import keys
    from factpatch.app.store.migrate import open_store

    request = KeyRequest(name=name, scopes=[scope.strip() for scope in scopes.split(",")])
    store = open_store(Settings(**given(data_dir=data_dir or context.obj)))
    with store.transition() as session:
        secret = keys.create(session, request.name, request.scopes)
    display.err.print(display.plain(f"Stored in {store.place}. The key is shown only now."), soft_wrap=True)
    display.say(secret)


@group.command()
def revoke(context: typer.Context, name: Name, data_dir: DataDir = None) -> None:
    """Refuse the key from now on. Its jobs go on."""
    from factpatch.app.store import keys
    from factpatch.app.store.migrate import open_existing

    with open_existing(Settings(**given(data_dir=data_dir or context.obj))).transition() as session:
        keys.revoke(session, name)
    display.say(f"The key {name} is revoked.")
