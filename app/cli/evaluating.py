import re
from typing import Annotated, NamedTuple, get_args

import typer

from factpatch.app.cli import display, views
from factpatch.app.cli.exits import Exit, leave
from factpatch.app.cli.files import Columns, Encoding, Output, Sheet, Skip, check_output, dataset_of, reading
from factpatch.app.cli.following import follow
from factpatch.app.cli.params import DEFAULT_URL, Json, ModelRef, SystemPrompt, Url, connect, given, parsed
from factpatch.app.schemas.datasets import FileOptions
from factpatch.app.schemas.evaluations import EvaluationRequest, EvaluationResult
from factpatch.models.specs.evaluations import Metric

_METRICS = {name.lower(): name for name in get_args(Metric)}


class _Bound(NamedTuple):
    metric: str
    sign: str
    limit: float

    @classmethod
    def of(cls, text: str) -> "_Bound":
        found = re.fullmatch(r"\s*(\w+)\s*([<>]=)\s*([0-9]*\.?[0-9]+)\s*(%?)", text)
        if found is None or found[1].lower() not in _METRICS:
            raise typer.BadParameter(f"write {text!r} as ES>=0.9 or perplexity<=40", param_hint="--require")
        return cls(_METRICS[found[1].lower()], found[2], float(found[3]) / (100 if found[4] else 1))

    def failure(self, result: EvaluationResult) -> str | None:
        value = next((score.value for score in result.scores if score.name == self.metric), None)
        if value is not None and (value >= self.limit if self.sign == ">=" else value <= self.limit):
            return None
        found = "was not measured" if value is None else f"is {value:.4g}"
        return f"{self.metric} {found}, and must be {self.sign} {self.limit:g}."


def evaluate(
    model: ModelRef,
    file: Annotated[str | None, typer.Argument(help="A file of facts, or the id of a dataset.")] = None,
    method: Annotated[
        str | None, typer.Option(help="An editor to try on scratch copies, or the baseline prompt.")
    ] = None,
    mode: Annotated[str | None, typer.Option(help="single, batch (the default) or sequence.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Facts in one edit.")] = None,
    options: Annotated[str | None, typer.Option(metavar="JSON", help="The method's options.")] = None,
    checks: Annotated[str | None, typer.Option(metavar="JSON", help="Gates. By default, none.")] = None,
    system_prompt: SystemPrompt = None,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", help="Only the first rows of each file.")
    ] = None,
    metrics: Annotated[str | None, typer.Option(help="Such as ES,PS,NS. By default, all that apply.")] = None,
    questions: Annotated[str | None, typer.Option(metavar="FILE", help="Unrelated questions.")] = None,
    choices: Annotated[str | None, typer.Option(metavar="FILE", help="Questions in MMLU's format.")] = None,
    corpus: Annotated[str | None, typer.Option(metavar="FILE", help="Text for perplexity.")] = None,
    corpus_tokens: Annotated[int | None, typer.Option(help="How much of it. By default 4,096.")] = None,
    judge: Annotated[str | None, typer.Option(help="The endpoint that judges FactScore.")] = None,
    endpoint: Annotated[
        str | None,
        typer.Option(help="Ask this listed endpoint, by name or URL. With no FILE, for the active facts."),
    ] = None,
    seed: int | None = None,
    require: Annotated[list[str] | None, typer.Option(help="Such as 'ES>=0.9'. Repeat it.")] = None,
    output: Output = None,
    skip: Skip = False,
    columns: Columns = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    json: Json = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Score a revision or a server, or try a method without changing the model.

    Exits with 7 if --require is not met. With no --require, it does so if an --endpoint misses a fact.
    """
    bounds = [_Bound.of(text) for text in require or ()]
    wanted = [_METRICS.get(name.strip().lower(), name) for name in metrics.split(",")] if metrics else None
    if endpoint is not None and wanted and "generates" not in wanted and not bounds:
        raise typer.BadParameter(
            "misses are counted by generates; add it, or give --require", param_hint="--metrics"
        )
    check_output("evaluation", output, file, questions, choices)
    how = given(
        method=method,
        mode=mode,
        batch_size=batch_size,
        options=options and parsed(options, "--options"),
        checks=checks and parsed(checks, "--checks"),
        system_prompt=system_prompt,
        limit=limit,
        metrics=metrics and wanted,
        corpus_tokens=corpus_tokens,
        judge=judge,
        endpoint=endpoint,
        seed=seed,
    )
    with connect(url) as client:
        others = given(questions=questions, choices=choices, corpus=corpus)
        how |= {
            name: dataset_of(client, each, FileOptions(skip_bad_rows=skip)) for name, each in others.items()
        }
        dataset = dataset_of(client, file, reading(skip, columns, sheet, encoding))
        job = client.evaluate(EvaluationRequest(model=model, dataset=dataset, **how))
        result = follow(client, job)
        if json:
            facts = list(client.evaluation_facts(job.id))
            missed = [fact for fact in facts if fact.missed and result.endpoint]
            display.as_json({"id": job.id, **dict(result), "facts": facts, "missed": missed})
        else:
            views.show_evaluation(result)
        if output:
            client.download(job.id, output)
    failures = [failure for bound in bounds if (failure := bound.failure(result))]
    display.warn(*failures)
    leave(Exit.SCORE_MISSED if failures or (result.missed_count and not bounds) else Exit.DONE)
