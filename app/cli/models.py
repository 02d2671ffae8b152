from pathlib import Path
from typing import Annotated

import typer

from factpatch.app.cli import display
from factpatch.app.cli.following import follow
from factpatch.app.cli.params import DEFAULT_URL, Json, Url, connect, parsed
from factpatch.app.schemas.models import ModelSettings, Registration, Support

group = typer.Typer()


@group.callback(invoke_without_command=True)
def list_models(context: typer.Context, json: Json = False, url: Url = DEFAULT_URL) -> None:
    """List the models, or add, show, configure or retire one."""
    context.default_map = {name: {"url": url, "json": json} for name in ("add", "show", "settings", "retire")}
    if context.invoked_subcommand is None:
        with connect(url) as client:
            models = list(client.models())
        rows = [
            (m.name, m.status, m.head, " ".join(f"{t}={n}" for t, n in m.tags.items()), m.source)
            for m in models
        ]
        display.listing(json, models, ["name", "status", "head", "tags", "source"], rows)


@group.command()
def add(
    name: str,
    source: Annotated[str, typer.Argument(help="A Hugging Face repository, or a folder.")],
    json: Json = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Register a model."""
    # The service may have been started in another folder.
    source = str(Path(source).resolve()) if Path(source).is_dir() else source
    with connect(url) as client:
        found = follow(client, client.register(Registration(name=name, source=source)))
        support = client.model(name).support
    display.outcome(json, found, f"Registered {name}: {found.architecture}, {found.parameters:,} parameters.")
    if support and support.refused and not json:
        display.warn(*_refusals(support))


@group.command()
def show(name: str, json: Json = False, url: Url = DEFAULT_URL) -> None:
    """Show how a model is run, and which editors and detectors apply to it."""
    with connect(url) as client:
        model = client.model(name)
    display.outcome(json, model, f"{name} is {model.source}, and is {model.status}.")
    if model.support and not json:
        show_support(model.support)


def show_support(support: Support) -> None:
    display.say(f"Forward pass: {support.forward}")
    display.say(f"Editors: {', '.join(support.editors)}")
    for refusal in _refusals(support):
        display.say(refusal)
    display.say(f"Detectors: {', '.join(support.detectors)}")


def _refusals(support: Support) -> list[str]:
    return [
        f"Not for {', '.join(name for name, why in support.refused.items() if why == reason)}: {reason}"
        for reason in dict.fromkeys(support.refused.values())
    ]


@group.command()
def settings(
    name: str,
    checks: Annotated[
        str | None, typer.Option(metavar="JSON", help="The gates of edits that set none. {} resets them.")
    ] = None,
    json: Json = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Show a model's settings, or replace them."""
    chosen = None if checks is None else ModelSettings(checks=parsed(checks, "--checks"))
    with connect(url) as client:
        found = (client.model(name) if chosen is None else client.configure(name, chosen)).settings
    rows = [(check, "off" if limit is None else limit) for check, limit in found.checks]
    display.listing(json, found, ["check", "limit"], rows)


@group.command()
def retire(name: str, json: Json = False, url: Url = DEFAULT_URL) -> None:
    """Stop serving a model, for good. Its log and its name are kept."""
    with connect(url) as client:
        display.outcome(json, client.retire(name), f"Retired {name}.")
