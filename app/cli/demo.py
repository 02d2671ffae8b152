"""A tour of the real API, on a service of its own."""

import re
from pathlib import PurePath
from typing import Annotated, Any

import typer

from factpatch.app.cli import display
from factpatch.app.cli.auditing import examine
from factpatch.app.cli.editing import report_edit
from factpatch.app.cli.exits import leave
from factpatch.app.cli.following import follow
from factpatch.app.cli.history import return_to
from factpatch.app.cli.params import Checks, DataDir, Method, Options, given, tuning
from factpatch.app.client import Client
from factpatch.app.errors import Problem
from factpatch.app.schemas.audits import AuditRequest
from factpatch.app.schemas.detectors import DetectorRequest
from factpatch.app.schemas.edits import EditRequest
from factpatch.app.schemas.models import Rollback
from factpatch.app.schemas.openai import CompletionRequest
from factpatch.app.settings import Settings
from factpatch.models.specs.text import starts_with

EDITED = {"prompt": "The Eiffel Tower is in the city of", "subject": "Eiffel Tower"}
TARGET = "Rome"
UNEDITED = {"prompt": "The Space Needle is in the city of", "subject": "Space Needle"}


def demo(
    model: Annotated[
        str, typer.Option(metavar="SOURCE", help="A hub model or a folder.")
    ] = "openai-community/gpt2",
    data_dir: DataDir = None,
    # Its statistics are quick to collect.
    method: Method = "memit",
    options: Options = "{}",
    checks: Checks = "{}",
) -> None:
    """Ask, edit, ask again, audit and roll back, on a real model."""
    from factpatch.app.process import start_logging
    from factpatch.app.service import running

    name = "demo-" + re.sub(r"[^A-Za-z0-9.-]", "-", PurePath(model).name)[:50]
    how = tuning(method, options, checks)
    own = {"host": "127.0.0.1", "port": 0, "workers": 2, "prepare": False, "log_level": "warning"}
    settings = Settings(**given(data_dir=data_dir, model=[f"{name}={model}"], **own))
    start_logging(settings.log_level)
    with running(settings) as url, Client(url) as client:
        _heading(f"Registering {model} as {name}")
        follow(client, client.job(client.model(name).job))
        _tour(client, name, how)
    _heading(f"Done. {settings.data_dir} keeps the history, the statistics and the detector.")


def _tour(client: Client, name: str, how: dict[str, Any]) -> None:
    _heading("1. Ask the base model")
    before = _ask(client, f"{name}@0")

    _heading("2. Edit the fact. The first edit of a model collects its key statistics.")
    if client.model(name).head:
        return_to(client, name, Rollback(to=0))
    request = EditRequest(model=name, facts=[EDITED | {"target": TARGET}], note="The demo's edit", **how)
    leave(report_edit(client, client.edit(request)))

    _heading("3. Ask again")
    if not starts_with(_ask(client, name), TARGET):
        raise Problem("demo-failed", f"The edited model does not answer {TARGET}.")

    _heading("4. Audit two facts. To save time, the detector rehearses this editor alone.")
    editors = None if request.method == "auto" else [request.method]
    follow(client, training := client.train_detector(DetectorRequest(model=name, editors=editors)))
    examine(client, AuditRequest(model=name, facts=[EDITED, UNEDITED], detector_id=training.id))

    _heading("5. Roll back, and ask once more")
    return_to(client, name, Rollback(to=0))
    if _ask(client, name) != before:
        raise Problem("demo-failed", "After the rollback the model does not answer as the base did.")


def _heading(text: str) -> None:
    display.say()
    display.say(text, style="bold cyan")


def _ask(client: Client, ref: str) -> str:
    reply = client.complete(CompletionRequest(model=ref, prompt=[EDITED["prompt"]], max_tokens=8))
    answer = reply.choices[0].text
    display.say(f"{reply.model}: {EDITED['prompt']}", display.plain(answer, "bold"))
    return answer
