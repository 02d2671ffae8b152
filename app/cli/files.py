"""Files in and out."""

import os
import re
from itertools import islice
from pathlib import Path
from typing import Annotated, get_args

import typer

from factpatch.app.cli import display
from factpatch.app.cli.exits import Exit, leave
from factpatch.app.cli.following import follow
from factpatch.app.cli.params import (
    DEFAULT_URL,
    Json,
    Limit,
    ModelRef,
    Note,
    Rounding,
    Url,
    connect,
    given,
    one_of,
)
from factpatch.app.cli.views import show_left_behind
from factpatch.app.client import Client, check_suffix
from factpatch.app.errors import Invalid
from factpatch.app.schemas.datasets import Dataset, FileOptions
from factpatch.app.schemas.exports import ExportRequest
from factpatch.models.specs.exports import ExportFormat, ExportProof

_PANEL = "Reading the file"
_DATASET = "A file, or the id of a dataset"
Source = Annotated[
    str | None, typer.Option("--file", "-f", metavar="FILE", help=f"{_DATASET}, with the facts.")
]
Skip = Annotated[bool, typer.Option("--skip-bad-rows", help="Go on without them.", rich_help_panel=_PANEL)]
Columns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="FIELD=NAME", help="Such as prompt=Frage.", rich_help_panel=_PANEL),
]
Sheet = Annotated[str | None, typer.Option(help="A workbook's sheet.", rich_help_panel=_PANEL)]
Encoding = Annotated[str | None, typer.Option(help="Such as cp1251.", rich_help_panel=_PANEL)]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="Save the result; the suffix is the format.")
]


def reading(skip: bool, columns: list[str] | None, sheet: str | None, encoding: str | None) -> FileOptions:
    return FileOptions(skip_bad_rows=skip, columns=columns or [], sheet=sheet, encoding=encoding)


def is_file(text: str) -> bool:
    """Whether an argument that may also be a prompt is meant as a file, even a misspelled one."""
    try:
        return bool(re.fullmatch(r"\S+\.(csv|tsv|xlsx|jsonl?)", text, re.IGNORECASE)) or Path(text).is_file()
    except OSError:
        return False


def dataset_of(client: Client, source: str | None, options: FileOptions | None = None) -> str | None:
    """Uploads the file, and says what was skipped or guessed. An id stands for itself."""
    if source is None or (len(source) == 32 and source.isalnum() and not Path(source).exists()):
        return source
    dataset = client.upload(source, options)
    _warn(client, dataset)
    _require_usable(dataset)
    return dataset.id


def check_output(kind: str, output: Path | None, *inputs: str | None) -> None:
    """Before the work starts, so that it is not done for a file that cannot be saved."""
    if output is None:
        return
    try:
        check_suffix(kind, output)
    except Invalid as error:
        raise typer.BadParameter(str(error), param_hint="--output") from None
    if output.is_dir() or not os.access(output.parent, os.W_OK):
        raise typer.BadParameter(f"{output} cannot be written", param_hint="--output")
    if any(source and Path(source).resolve() == output.resolve() for source in inputs):
        raise typer.BadParameter(f"{output} is the file that is read; choose another", param_hint="--output")


def _warn(client: Client, dataset: Dataset) -> None:
    display.warn(*dataset.warnings)
    if dataset.ignored:
        display.warn(f"These columns were not read: {', '.join(dataset.ignored)}.")
    if dataset.bad_row_count:
        lead = "Skipped row" if dataset.usable else "Row"
        display.warn(*(f"{lead} {bad.row}: {bad.message}" for bad in client.bad_rows(dataset.id)))


def _require_usable(dataset: Dataset) -> None:
    if not dataset.usable:
        count = f"{dataset.bad_row_count} bad row{'s' * (dataset.bad_row_count > 1)}"
        raise Invalid("bad-rows", f"The file has {count}. Correct it, or add --skip-bad-rows.")


def upload(
    file: Path,
    skip: Skip = False,
    columns: Columns = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    json: Json = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Check a file of facts, questions or text, and keep it as a dataset."""
    with connect(url) as client:
        dataset = client.upload(file, reading(skip, columns, sheet, encoding))
        if json:
            display.as_json(dict(dataset) | {"bad_rows": list(client.bad_rows(dataset.id))})
        else:
            _warn(client, dataset)
            display.say(f"{dataset.id}: {_size(dataset)}")
            for field, names in dataset.columns.items():
                display.say(f"  {field} from {', '.join(names)}")
    _require_usable(dataset)


def datasets(limit: Limit = 20, json: Json = False, url: Url = DEFAULT_URL) -> None:
    """List the newest datasets."""
    with connect(url) as client:
        found = list(islice(client.datasets(), limit))
    rows = [(each.id, each.name, _size(each), each.bad_row_count or "") for each in found]
    display.listing(json, found, ["id", "name", "holds", "bad rows"], rows)


def _size(dataset: Dataset) -> str:
    what = {"text": "characters of text", "choices": "multiple-choice questions"}.get(
        dataset.kind, dataset.kind
    )
    return f"{dataset.size:,} {what}" + (
        f" ({dataset.layout})" if dataset.layout not in (None, "table") else ""
    )


def download(id: str, file: Path, url: Url = DEFAULT_URL) -> None:
    """Save the result of an edit, evaluation, audit, scan or export. The file's suffix is the format."""
    with connect(url) as client:
        client.download(id, file)
    display.say(f"Saved {file}.")


def export(
    model: ModelRef,
    format: Annotated[
        str | None,
        typer.Option(help=f"{one_of(get_args(ExportFormat))} By default checkpoint, or gguf with --gguf."),
    ] = None,
    gguf: Annotated[Path | None, typer.Option(help="The base's GGUF file, under the model roots.")] = None,
    rounding: Rounding = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The ZIP file to write.")] = None,
    json: Json = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Save a revision as a checkpoint, a LoRA adapter, a patch bundle or GGUF.

    With --gguf or --rounding, exits with 4 if facts are lost.
    """
    check_output("export", output)
    # The service may have been started in another folder.
    how = given(format=format or (gguf and "gguf"), gguf=gguf and str(gguf.absolute()), rounding=rounding)
    with connect(url) as client:
        result = follow(client, job := client.export(ExportRequest(model=model, **how)))
        file = output or Path(Path(result.filename).name)
        client.download(job.id, file)
    if json:
        display.as_json({"id": job.id, "file": str(file), **dict(result)})
    else:
        display.warn(*result.warnings)
        if result.proof:
            _show_proof(result.proof)
        display.say(f"Saved {job.model}@{result.revision} as {file} ({result.size:,} bytes).")
    leave(Exit.PARTLY_APPLIED if (gguf or rounding) and result.proof and result.proof.lost else Exit.DONE)


def _show_proof(proof: ExportProof) -> None:
    if proof.lost:
        rows = [
            (display.status("lost"), f.ref, *map(display.short, (f.prompt, f.target, f.answer)))
            for f in proof.lost
        ]
        display.table(["status", "ref", "prompt", "target", "answer"], rows)
    ratio = "not finite" if proof.base_perplexity is None else f"{proof.base_perplexity:.3g} times the base's"
    display.say(
        f"In {proof.weights} weights, {proof.held} of {proof.facts} facts hold. Perplexity is {ratio}."
    )


def import_bundle(
    model: str,
    bundle: Path,
    replace: Annotated[bool, typer.Option("--replace", help="Even if it undoes the model's edits.")] = False,
    note: Note = None,
    json: Json = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Append a revision from a patch bundle. Exits with 4 if some of its facts do not hold."""
    with connect(url) as client:
        result = follow(client, job := client.import_bundle(model, bundle, replace=replace, note=note))
    if json:
        display.as_json({"id": job.id, **dict(result)})
    else:
        counts = f"{result.held} held and {result.missed} missed"
        display.say(f"Imported {result.origin} as {model}@{result.revision}: {counts}.")
        show_left_behind(model, result.tags_left_behind)
    leave(Exit.PARTLY_APPLIED if result.missed else Exit.DONE)
