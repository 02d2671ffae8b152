"""Asking, editing, and taking an edit back."""

from pathlib import Path
from typing import Annotated

import typer

from factpatch.app.cli import display, views
from factpatch.app.cli.exits import Exit, leave
from factpatch.app.cli.files import (
    Columns,
    Encoding,
    Output,
    Sheet,
    Skip,
    Source,
    check_output,
    dataset_of,
    is_file,
    reading,
)
from factpatch.app.cli.following import follow
from factpatch.app.cli.params import (
    DEFAULT_URL,
    Checks,
    Form,
    Json,
    Method,
    ModelRef,
    Note,
    Options,
    Rounding,
    Subject,
    SystemPrompt,
    Url,
    connect,
    given,
    parsed,
    tuning,
)
from factpatch.app.cli.suites import show_reports
from factpatch.app.client import Client
from factpatch.app.schemas.edits import CommitRequest, EditRequest, EditResult
from factpatch.app.schemas.jobs import Job
from factpatch.app.schemas.openai import ChatCompletion, ChatRequest, CompletionRequest, TextCompletion
from factpatch.app.schemas.reverts import RevertRequest


def ask(
    model: ModelRef,
    prompt: str,
    max_tokens: Annotated[int | None, typer.Option(help="By default 16, or 256 in chat.")] = None,
    chat: Annotated[bool, typer.Option("--chat", help="Ask through the model's chat template.")] = False,
    system_prompt: Annotated[str | None, typer.Option(help="It implies --chat.")] = None,
    temperature: Annotated[float | None, typer.Option(help="By default 0, which is greedy.")] = None,
    seed: int | None = None,
    json: Json = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Print a model's answer."""
    how = given(model=model, max_tokens=max_tokens, temperature=temperature, seed=seed)
    reply: ChatCompletion | TextCompletion
    with connect(url) as client:
        if chat or system_prompt:
            turns = given(system=system_prompt, user=prompt)
            messages = [{"role": role, "content": content} for role, content in turns.items()]
            reply = client.chat(ChatRequest(messages=messages, **how))
            answer = reply.choices[0].message.content
        else:
            reply = client.complete(CompletionRequest(prompt=[prompt], **how))
            answer = reply.choices[0].text
    if json:
        display.as_json(reply)
    else:
        display.say(display.plain(answer, keep="\n\t"))


def edit(
    model: ModelRef,
    prompt: Annotated[str | None, typer.Argument(help="A prompt, or with no target a file of facts.")] = None,
    target: Annotated[str | None, typer.Argument(help="What the model should answer.")] = None,
    subject: Subject = None,
    wordings: Annotated[
        list[str] | None, typer.Option("--wording", help="Another prompt to train on. Repeat it.")
    ] = None,
    protect: Annotated[
        list[str] | None, typer.Option(help="A prompt whose answer must stay. Repeat it.")
    ] = None,
    form: Form = None,
    writer: Annotated[
        str | None, typer.Option(help="The endpoint that adds wordings and prompts to protect.")
    ] = None,
    file: Source = None,
    facts_from: Annotated[str | None, typer.Option(help="A revision whose active facts to write.")] = None,
    method: Method = "auto",
    options: Options = "{}",
    checks: Checks = "{}",
    rounding: Rounding = None,
    suites: Annotated[
        list[str] | None, typer.Option("--suite", help="A test suite that must pass. Repeat it.")
    ] = None,
    system_prompt: SystemPrompt = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Also replace active facts that these contradict.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only preview it; `commit` applies it.")] = False,
    note: Note = None,
    output: Output = None,
    skip: Skip = False,
    columns: Columns = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    json: Json = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Write one fact, or a file of them. Exits with 3 if a gate rejects the edit, and 4 if facts miss."""
    if len(given(prompt=prompt, file=file, facts_from=facts_from)) != 1:
        raise typer.BadParameter("give PROMPT and TARGET, a file, or --facts-from")
    if prompt is not None and target is None:
        if not is_file(prompt):
            raise typer.BadParameter(f"there is no file {prompt!r}; if it is a prompt, add its TARGET")
        prompt, file = None, prompt
    own = given(subject=subject, wordings=wordings or None, protect=protect or None, form=form)
    for field in own if prompt is None else ():
        raise typer.BadParameter(
            f"it belongs to one PROMPT; give a file a {field} column",
            param_hint=f"--{field.removesuffix('s')}",
        )
    check_output("edit", output, file)
    how = tuning(method, options, checks) | given(system_prompt=system_prompt, note=note, dry_run=dry_run)
    how |= given(replace=replace or None)
    how["checks"] |= given(rounding=rounding, suites=suites or None)
    facts = None if prompt is None else [{"prompt": prompt, "target": target, **own}]
    with connect(url) as client:
        dataset = dataset_of(client, file, reading(skip, columns, sheet, encoding))
        request = EditRequest(
            model=model, **given(facts=facts, dataset=dataset, facts_from=facts_from, writer=writer), **how
        )
        leave(report_edit(client, client.edit(request), json, output))


def commit(
    preview: Annotated[str, typer.Argument(help="The id of an edit that was made with --dry-run.")],
    note: Note = None,
    json: Json = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Apply a previewed edit, without computing it again."""
    with connect(url) as client:
        leave(report_edit(client, client.commit(preview, CommitRequest(note=note)), json))


def report_edit(client: Client, job: Job[EditResult], json: bool = False, output: Path | None = None) -> Exit:
    result = follow(client, job).model_copy(update={"facts": list(client.edit_facts(job.id))})
    if json:
        display.as_json({"id": job.id, **dict(result)})
    else:
        show_reports(result.suites)
        views.show_edit(job, result)
    if output:
        client.download(job.id, output)
    if result.outcome == "rejected":
        return Exit.REJECTED
    return Exit.PARTLY_APPLIED if result.counts.missed else Exit.DONE


def revert(
    edit: Annotated[str, typer.Argument(help="The edit's id, as `log` shows it.")],
    checks: Checks = "{}",
    note: Note = None,
    json: Json = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Take one edit out, as a new revision. Exits with 3 if a gate rejects that, and 4 if facts are lost."""
    with connect(url) as client:
        job = client.revert(edit, RevertRequest(checks=parsed(checks, "--checks"), note=note))
        result = follow(client, job).model_copy(update={"undone": list(client.revert_facts(job.id))})
    if json:
        display.as_json({"id": job.id, **dict(result)})
    else:
        views.show_revert(job, result)
    leave(
        Exit.REJECTED if result.outcome == "rejected" else Exit.PARTLY_APPLIED if result.lost else Exit.DONE
    )
