"""The editors and the prompt baseline, on five data sets. Finished cells are kept, so a stopped run goes on.

ROME and MEND edit one fact a copy, UnKE four passages, and the others all the records at once. No gates.
"""

import argparse
import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.common import RESULTS, Row, open_model, parser, report
from factpatch.app.intake.files import read_file
from factpatch.models.evaluation import run
from factpatch.models.evaluation.measurements import Measurements
from factpatch.models.evaluation.trials import Shared, run_trials
from factpatch.models.local import LocalSupplies
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.evaluations import Estimate, EvaluationReport, EvaluationSpec, Metric
from factpatch.models.specs.needs import HypernetworkNeed

EDITORS = ["rome", "memit", "mend", "malmen", "unke", "precise", "lora", "finetune", "prompt"]


class Benchmark(NamedTuple):
    file: str
    efficacy: Metric
    paraphrase: Metric
    locality: Metric
    other: Metric
    chat: bool = False
    """It is run on the chat model."""
    questions: str | None = None
    editors: tuple[str, ...] = tuple(EDITORS)
    """Only UnKE is made for passages."""

    def minutes(self, args: argparse.Namespace) -> float:
        return args.chat_minutes if self.chat else args.minutes

    @property
    def columns(self) -> dict[str, Metric]:
        names = ("efficacy", "paraphrase", "locality", "other")
        return {name: getattr(self, name) for name in names} | {"perplexity": "perplexity"}


BENCHMARKS = {
    "CounterFact": Benchmark("counterfact/eval.json", "generates", "PS", "NS", "ES"),
    "zsRE": Benchmark("zsre/eval.json", "generates", "paraphrase_generates", "locality", "token_accuracy"),
    "KnowEdit": Benchmark(
        "knowedit/wiki-counterfact.json", "generates", "paraphrase_generates", "locality", "portability"
    ),
    "KEBench": Benchmark(
        "kebench/edits.json", "ori_acc", "para_acc", "src_acc", "tgt_acc", True, "kebench/unrelated.json"
    ),
    "UnKEBench": Benchmark(
        "unkebench/eval.json",
        "rouge_l",
        "paraphrase_rouge_l",
        "multiple_choice",
        "factscore",
        True,
        editors=("unke", "prompt"),
    ),
}


def load(path: Path) -> list[Any]:
    return list(read_file(path.read_bytes(), path.name).items)


def inputs(benchmark: Benchmark, args: argparse.Namespace) -> tuple[list[Any], Shared]:
    cases = load(args.data / benchmark.file)[args.start :][: args.records]
    if benchmark.locality == "multiple_choice":
        return cases, Shared(choices=load(args.data / args.choices))
    if benchmark.questions is None:
        return cases, Shared()
    # Src-Acc and Tgt-Acc are about the answers of the facts that are edited.
    about = {"source": {case.previous for case in cases}, "target": {case.target for case in cases}}
    asked = {
        q.prompt: q
        for q in load(args.data / benchmark.questions)
        if any(a in q.prompt for a in about[q.kind])
    }
    return cases, Shared(list(asked.values()))


def measure(
    supplies: LocalSupplies, name: str, editor: str, args: argparse.Namespace, before: dict[str, Measurements]
) -> EvaluationReport:
    benchmark = BENCHMARKS[name]
    cases, shared = inputs(benchmark, args)
    options = {}
    if editor in ("mend", "malmen"):
        supplies.get(need := HypernetworkNeed(method=editor, minutes=benchmark.minutes(args)))
        options["hypernetwork"] = supplies.id(need)
    size = 1 if editor in ("rome", "mend") else 4 if name == "UnKEBench" else None
    spec = EvaluationSpec(
        facts=cases,
        method=editor,
        options=options,
        batch_size=size,
        metrics=list(benchmark.columns.values()),
        corpus=supplies.add_text(load(args.data / "text/wikitext2-test.txt")[0]),
        corpus_tokens=args.corpus_tokens,
    )
    observed = run_trials(supplies.revision(), spec, shared, before=before.get(name))
    assert observed.before is not None
    before[name] = observed.before
    return run.report(observed)


def shown(estimate: Estimate | None, metric: Metric) -> str | None:
    if estimate is None:
        return None
    if metric == "perplexity":
        return f"{estimate.value:.1f}"
    interval = "" if estimate.low is None else f" ({100 * estimate.low:.0f}–{100 * (estimate.high or 0):.0f})"
    return f"{100 * estimate.value:.0f}{interval}"


def row(name: str, editor: str, result: EvaluationReport) -> Row:
    scores = {score.name: score.before if editor == "none" else score for score in result.scores}
    cells = {column: shown(scores.get(metric), metric) for column, metric in BENCHMARKS[name].columns.items()}
    seconds = (
        None if editor == "none" or result.trial is None else round(result.trial.seconds / result.count, 1)
    )
    return {"data set": name, "editor": editor, "records": result.count, **cells, "s/fact": seconds}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument(
        "--chat-model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="for KEBench and UnKEBench"
    )
    arguments.add_argument("--records", type=int, default=50)
    arguments.add_argument("--datasets", nargs="+", default=list(BENCHMARKS), choices=BENCHMARKS)
    arguments.add_argument("--editors", nargs="+", default=EDITORS, choices=EDITORS)
    arguments.add_argument(
        "--minutes", type=float, default=10, help="of hypernetwork training on the probe set"
    )
    arguments.add_argument("--chat-minutes", type=float, default=3.0, help="the same for the chat model")
    arguments.add_argument("--corpus-tokens", type=int, default=1024, help="for perplexity, on each copy")
    arguments.add_argument("--choices", default="unkebench/mmlu-sample.jsonl", help="an MMLU file in --data")
    arguments.add_argument("--cells", type=Path, default=RESULTS / "cells", help="keeps the finished cells")
    args = arguments.parse_args()
    args.cells.mkdir(parents=True, exist_ok=True)

    rows: list[Row] = []
    before: dict[str, Measurements] = {}
    opened: dict[str, LocalSupplies] = {}
    for name in args.datasets:
        model = args.chat_model if BENCHMARKS[name].chat else args.model
        results = {}
        for editor in (editor for editor in args.editors if editor in BENCHMARKS[name].editors):
            key = [model, args.start, args.records, args.corpus_tokens, args.choices]
            key += [BENCHMARKS[name].minutes(args)] * (editor in ("mend", "malmen"))
            cell = (
                args.cells
                / f"{name}-{editor}-{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:8]}.json"
            )
            if not cell.exists():
                if model not in opened:
                    opened = {model: open_model(argparse.Namespace(model=model, cache=args.cache))}
                try:
                    result = measure(opened[model], name, editor, args, before)
                except Refusal as refusal:
                    print(f"{editor} does not apply to {name}: {refusal}", flush=True)
                    continue
                cell.with_suffix(".part").write_text(result.model_dump_json(), "utf-8")
                cell.with_suffix(".part").replace(cell)
            results[editor] = EvaluationReport.model_validate_json(cell.read_bytes())
            print(row(name, editor, results[editor]), flush=True)
        if results:
            rows.append(row(name, "none", next(iter(results.values()))))
            rows += [row(name, editor, result) for editor, result in results.items()]
    report("editors", args, rows)
    for name in args.datasets:
        print(f"{name}: " + ", ".join(f"{c} is `{m}`" for c, m in BENCHMARKS[name].columns.items() if c != m))


if __name__ == "__main__":
    main()
