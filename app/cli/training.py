from typing import Annotated, get_args

import typer

from factpatch.app.cli import display
from factpatch.app.cli.files import Skip, Source, dataset_of
from factpatch.app.cli.following import follow
from factpatch.app.cli.params import DEFAULT_URL, Json, ModelRef, Url, connect, given, one_of, parsed
from factpatch.app.schemas.builds import HypernetworkRequest
from factpatch.app.schemas.datasets import FileOptions
from factpatch.app.schemas.detectors import DetectorRequest
from factpatch.models.specs.options import EDITOR_NAMES, HypernetworkMethod

group = typer.Typer(help="Train a hypernetwork or a detector.", no_args_is_help=True)
More = Annotated[str, typer.Option(metavar="JSON", help="Any other field of the request.")]


@group.command()
def hypernetwork(
    model: str,
    method: Annotated[str, typer.Argument(help=one_of(get_args(HypernetworkMethod)))],
    file: Source = None,
    minutes: Annotated[float | None, typer.Option(help="The time budget. By default 10.")] = None,
    options: More = "{}",
    skip: Skip = False,
    json: Json = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Train MEND or MALMEN, on the probe set or on your facts."""
    fields = parsed(options, "--options")
    with connect(url) as client:
        dataset = dataset_of(client, file, FileOptions(skip_bad_rows=skip))
        fields |= given(model=model, method=method, dataset=dataset, minutes=minutes)
        request = HypernetworkRequest(**fields)
        result = follow(client, job := client.train_hypernetwork(request))
    sentence = f"Trained {job.id}. Edits with --method {method} and the {request.profile} profile now use it."
    display.outcome(json, {"id": job.id, **dict(result)}, sentence)


@group.command()
def detector(
    model: ModelRef,
    editors: Annotated[
        list[str] | None, typer.Option("--editor", help=f"One to rehearse: {one_of(EDITOR_NAMES)} Repeat it.")
    ] = None,
    edited: Annotated[str | None, typer.Option(metavar="FILE", help="Facts known to be edited.")] = None,
    unedited: Annotated[str | None, typer.Option(metavar="FILE", help="Facts known not to be.")] = None,
    options: More = "{}",
    skip: Skip = False,
    json: Json = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Train a detector, by rehearsal or from labelled facts."""
    fields = parsed(options, "--options") | given(model=model, editors=editors)
    with connect(url) as client:
        for name, source in given(edited_dataset=edited, unedited_dataset=unedited).items():
            fields[name] = dataset_of(client, source, FileOptions(skip_bad_rows=skip))
        result = follow(client, job := client.train_detector(DetectorRequest(**fields)))
    rows = [
        (name, *(f"{v:.2f}" for v in (q.precision, q.recall, q.f1, q.auc)))
        for name, q in result.summary.quality.items()
    ]
    headings = ["detector", "precision", "recall", "F1", "AUC"]
    display.listing(json, {"id": job.id, **dict(result)}, headings, rows)
    if not json:
        display.say(f"An audit uses it with --detector-id {job.id}.")
