"""Test suites, and running them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from factpatch.app.cli import display
from factpatch.app.cli.display import say, short, status
from factpatch.app.cli.exits import Exit, leave
from factpatch.app.cli.files import Columns, Encoding, Sheet, Skip, dataset_of, reading
from factpatch.app.cli.following import follow
from factpatch.app.cli.params import DEFAULT_URL, Json, ModelRef, Url, connect, given
from factpatch.app.schemas.suites import Suite, SuiteRequest, TestRequest
from factpatch.models.specs.suites import SuiteReport

_MOST_ROWS = 40


def suite(
    model: ModelRef,
    name: Annotated[str | None, typer.Argument(help="A suite, such as smoke.")] = None,
    file: Annotated[Path | None, typer.Argument(help="A file of tests or of facts.")] = None,
    required_by: Annotated[
        list[str] | None,
        typer.Option(metavar="TAG", help='The tags that need it passed. Repeat it, or give "" for none.'),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(help="The revision whose answers must stay. At first, the head.")
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(help="How much of an answer is read. At first, 32.")
    ] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Remove the suite.")] = False,
    skip: Skip = False,
    columns: Columns = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    json: Json = False,
    url: Url = DEFAULT_URL,
) -> None:
    """List the test suites with a revision's results, or with NAME make or change one."""
    tags = None if required_by is None else [tag for tag in required_by if tag]
    changes = given(required_by=tags, baseline=baseline, max_tokens=max_tokens)
    changing = bool(file or changes)
    if (name is not None) != (changing or delete) or (changing and delete):
        raise typer.BadParameter("give NAME with a FILE or a setting, NAME with --delete, or only MODEL")
    with connect(url) as client:
        if name is None:
            found = list(client.suites(model))
            display.listing(
                json, found, ["suite", "result", "tests", "baseline", "required by"], map(_row, found)
            )
        elif delete:
            display.outcome(json, client.delete_suite(model, name), f"Removed the suite {name}.")
        else:
            options = reading(skip, columns, sheet, encoding).model_copy(update={"tests": True})
            dataset = dataset_of(client, str(file) if file else None, options)
            saved = client.save_suite(model, name, SuiteRequest(**changes, **given(dataset=dataset)))
            needed = "".join(f" {model}@{tag} requires it." for tag in saved.required_by)
            about = f"{saved.size} test{'s' * (saved.size > 1)}, and the baseline {model}@{saved.baseline}"
            display.outcome(json, saved, f"The suite {name} has {about}.{needed}")


def _row(suite: Suite) -> Sequence[object]:
    result = "not run" if suite.result is None else "FAILED" if suite.result.failed else "passed"
    return suite.name, status(result), suite.size, suite.baseline, " ".join(suite.required_by)


def test(
    model: ModelRef,
    suites: Annotated[list[str] | None, typer.Argument(help="By default, all of the model's.")] = None,
    json: Json = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Run test suites on a revision. Exits with 8 if a test fails."""
    with connect(url) as client:
        result = follow(client, job := client.test(TestRequest(model=model, suites=suites or [])))
    if json:
        display.as_json({"id": job.id, **dict(result)})
    else:
        show_reports(result.suites)
    leave(Exit.DONE if result.passed else Exit.TEST_FAILED)


def show_reports(reports: Sequence[SuiteReport]) -> None:
    for report in reports:
        verdict = status("FAILED" if report.failed else "passed")
        say(verdict, f" {report.suite}: {report.tests - report.failed} of {report.tests} tests pass.")
        for failure in report.failures[:_MOST_ROWS]:
            say("  " + " ".join(filter(None, [failure.ref, short(failure.prompt), failure.reason])))
            if failure.before is not None:
                say(f"    before: {failure.before.strip()}")
            say(f"    answer: {failure.answer.strip()}")
        if report.failed > _MOST_ROWS:
            say(f"  … and {report.failed - _MOST_ROWS} more. --json has the first 100.", style="dim")
