"""Arguments and options that several commands take."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from factpatch.app.client import Client
from factpatch.models.specs import edits
from factpatch.models.specs.options import OPTIONS

DEFAULT_URL = "http://127.0.0.1:8000"


def one_of(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} or {last}."


Url = Annotated[str, typer.Option(envvar="FACTPATCH_URL", help="The service's address.")]
DataDir = Annotated[Path | None, typer.Option(help="Where records and artifacts are kept.")]
ModelRef = Annotated[str, typer.Argument(help="A model, such as gpt2, or a revision, such as gpt2@3.")]
Subject = Annotated[str | None, typer.Option(help="What the prompt is about, as whole words of it.")]
Note = Annotated[str | None, typer.Option(help="Why, for the log.")]
Limit = Annotated[int, typer.Option("--limit", "-n", min=1, help="How many to show.")]
Method = Annotated[str, typer.Option(help=one_of(OPTIONS))]
Options = Annotated[str, typer.Option(metavar="JSON", help="The method's options.")]
Checks = Annotated[str, typer.Option(metavar="JSON", help="The gates that the edit must pass.")]
Json = Annotated[bool, typer.Option("--json", help="Print the whole result as JSON.")]
Form = Annotated[str | None, typer.Option(help="chat or plain. By default, chat for a question.")]
SystemPrompt = Annotated[str | None, typer.Option(help="The system prompt of a chat model.")]
Rounding = Annotated[
    str | None, typer.Option(help=f"Prove the facts in rounded weights: {one_of(get_args(edits.Rounding))}")
]


def connect(url: str) -> Client:
    """The key has no flag, since any user of the machine can read a command line."""
    return Client(url, os.environ.get("FACTPATCH_API_KEY"))


def given(**values: object) -> dict[str, Any]:
    """The flags that were given. The others are left to the environment and the defaults."""
    return {name: value for name, value in values.items() if value is not None}


def tuning(method: str, options: str, checks: str) -> dict[str, Any]:
    """The fields of an edit that say how it is made."""
    return {"method": method, "options": parsed(options, "--options"), "checks": parsed(checks, "--checks")}


def parsed(text: str, flag: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise typer.BadParameter(f"not JSON: {error}", param_hint=flag) from error
    if not isinstance(value, dict):
        raise typer.BadParameter('give a JSON object, such as {"seed": 1}', param_hint=flag)
    return value
