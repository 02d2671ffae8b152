"""Asking, editing and auditing one fact."""

from typing import Annotated

import typer

from factpatch.app.cli import display
from factpatch.app.cli.following import follow
from factpatch.app.cli.params import (
    DEFAULT_URL,
    Checks,
    Method,
    ModelRef,
    Note,
    Options,
    Subject,
    Url,
    given,
    tuning,
)
from factpatch.app.client import Client
from factpatch.app.schemas.audits import AuditRequest
from factpatch.app.schemas.common import split_ref
from factpatch.app.schemas.edits import EditRequest
from factpatch.app.schemas.openai import ChatRequest, CompletionRequest

EXIT_REJECTED = 3


def ask(
    model: ModelRef,
    prompt: str,
    max_tokens: Annotated[int | None, typer.Option(help="By default 16, or 256 in chat.")] = None,
    chat: Annotated[bool, typer.Option("--chat", help="Ask through the model's chat template.")] = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Print a model's greedy answer."""
    with Client(url) as client:
        if chat:
            messages = [{"role": "user", "content": prompt}]
            reply = client.chat(ChatRequest(model=model, messages=messages, max_tokens=max_tokens))
            answer = reply.choices[0].message.content
        else:
            request = CompletionRequest(model=model, prompt=[prompt], max_tokens=max_tokens)
            answer = client.complete(request).choices[0].text
    display.say(display.plain(answer, keep="\n\t"))


def edit(
    model: ModelRef,
    prompt: str,
    target: str,
    subject: Subject = None,
    method: Method = "auto",
    options: Options = "{}",
    checks: Checks = "{}",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Make and check it, but keep nothing.")] = False,
    note: Note = None,
    url: Url = DEFAULT_URL,
) -> None:
    """Make a model answer PROMPT with TARGET. Exits with 3 if a gate rejects the edit."""
    fact = {"prompt": prompt, "target": target, "subject": subject}
    request = EditRequest(
        model=model, facts=[fact], dry_run=dry_run, note=note, **tuning(method, options, checks)
    )
    with Client(url) as client:
        apply(client, request)


def apply(client: Client, request: EditRequest) -> None:
    result = follow(client, client.edit(request))
    display.show_edit(split_ref(request.model)[0], result)
    if result.outcome == "rejected":
        raise typer.Exit(EXIT_REJECTED)


def audit(
    model: ModelRef,
    prompt: str,
    subject: Subject = None,
    ledger: Annotated[bool, typer.Option(help="Use the ledger as well as the detectors.")] = True,
    detector: str | None = None,
    reference: Annotated[
        str | None, typer.Option(help="A model or revision to compare with, or none.")
    ] = None,
    false_alarm_rate: Annotated[float | None, typer.Option(help="By default 0.01.")] = None,
    url: Url = DEFAULT_URL,
) -> None:
    """Say whether the fact behind PROMPT was edited, and how far to trust that."""
    chosen = given(detector=detector, reference=reference, false_alarm_rate=false_alarm_rate)
    request = AuditRequest(
        model=model, facts=[{"prompt": prompt, "subject": subject}], use_ledger=ledger, **chosen
    )
    with Client(url) as client:
        examine(client, request)


def examine(client: Client, request: AuditRequest) -> None:
    for fact in follow(client, client.audit(request)).facts:
        display.show_verdict(fact)
