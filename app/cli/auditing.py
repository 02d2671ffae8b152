"""Audits of facts, and scans of whole models."""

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
    Form,
    Json,
    ModelRef,
    Subject,
    SystemPrompt,
    Url,
    connect,
    given,
    one_of,
)
from factpatch.app.client import Client
from factpatch.app.schemas.audits import AuditRequest
from factpatch.app.schemas.scans import ScanRequest
from factpatch.models.specs.audits import DETECTOR_NEEDS

Reference = Annotated[
    str | None,
    typer.Option(help="What to compare with. By default, an edited model's base. An audit also takes none."),
]


def audit(
    model: ModelRef,
    prompt: Annotated[str | None, typer.Argument(help="A prompt, in place of --file.")] = None,
    subject: Subject = None,
    file: Source = None,
    ledger: Annotated[bool, typer.Option(help="Use the ledger as well as the detectors.")] = True,
    detector: Annotated[str | None, typer.Option(help=one_of(["auto", *DETECTOR_NEEDS]))] = None,
    detector_id: Annotated[str | None, typer.Option(help="A detector that you trained.")] = None,
    reference: Reference = None,
    endpoint: Annotated[str | None, typer.Option(help="Audit this endpoint; MODEL is its open base.")] = None,
    false_alarm_rate: Annotated[float | None, typer.Option(help="By default 0.01.")] = None,
    output: Output = None,
    skip: Skip = False,
    columns: Columns = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    json: Json = False,
    url: Url = DEFAULT_URL,
    form: Form = None,
    system_prompt: SystemPrompt = None,
) -> None:
    """Say whether facts were edited. Exits with 5 if any was, or else with 6 if any is inconclusive."""
    if (prompt is None) == (file is None) or (subject is not None and prompt is None):
        raise typer.BadParameter("give either PROMPT, with its --subject if you like, or --file")
    # Auditing a file's name as a prompt would give a clean verdict on nothing.
    if prompt is not None and subject is None and is_file(prompt):
        prompt, file = None, prompt
    check_output("audit", output, file)
    with connect(url) as client:
        chosen = given(
            facts=None if prompt is None else [{"prompt": prompt, "subject": subject}],
            dataset=dataset_of(client, file, reading(skip, columns, sheet, encoding)),
            detector=detector,
            detector_id=detector_id,
            reference=reference,
            endpoint=endpoint,
            false_alarm_rate=false_alarm_rate,
            form=form,
            system_prompt=system_prompt,
        )
        leave(examine(client, AuditRequest(model=model, use_ledger=ledger, **chosen), json, output))


def examine(client: Client, request: AuditRequest, json: bool = False, output: Path | None = None) -> Exit:
    job = client.audit(request)
    result = follow(client, job).model_copy(update={"facts": list(client.audit_facts(job.id))})
    if json:
        display.as_json({"id": job.id, **dict(result)})
    else:
        views.show_audit(result)
    if output:
        client.download(job.id, output)
    if result.counts["edited"]:
        return Exit.EDIT_DETECTED
    return Exit.INCONCLUSIVE if result.counts["inconclusive"] else Exit.DONE


def scan(
    model: ModelRef,
    reference: Reference = None,
    subjects: Annotated[
        list[str] | None, typer.Option("--subject", help="A candidate. Repeat it. With none, it searches.")
    ] = None,
    file: Source = None,
    output: Output = None,
    skip: Skip = False,
    columns: Columns = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    json: Json = False,
    url: Url = DEFAULT_URL,
    adapter: Annotated[Path | None, typer.Option(help="A LoRA adapter's folder. MODEL is its base.")] = None,
) -> None:
    """Say whether a model was edited, and about what. Exits with 5 if it was, and 6 if that is open."""
    check_output("scan", output, file)
    with connect(url) as client:
        dataset = dataset_of(client, file, reading(skip, columns, sheet, encoding))
        folder = adapter and str(adapter.absolute())
        chosen = given(reference=reference, subjects=subjects, dataset=dataset, adapter=folder)
        job = client.scan(ScanRequest(model=model, **chosen))
        result = follow(client, job).model_copy(update={"candidates": list(client.scan_candidates(job.id))})
        if json:
            display.as_json({"id": job.id, **dict(result)})
        else:
            views.show_scan(result)
        if output:
            client.download(job.id, output)
    leave({"edited": Exit.EDIT_DETECTED, "inconclusive": Exit.INCONCLUSIVE}.get(result.verdict, Exit.DONE))
