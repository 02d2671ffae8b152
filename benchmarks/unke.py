"""UnKE on UnKEBench: the headline figures, and the paper's ablations, layers, batch sizes and sequences.

Except in a sequence, each request starts from the base. The cells of the paper's experiments are single
tries with no gates, so that retries do not hide what a change does. They share their first stage.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks import records
from benchmarks.common import Row, open_model, parser, percent, report
from benchmarks.editors import load
from factpatch.models.editing.edit import edit
from factpatch.models.editing.routing import route
from factpatch.models.editors.registry import EDITORS
from factpatch.models.editors.unke import search_passages, train_on_deltas, unke_settings
from factpatch.models.evaluation import run
from factpatch.models.evaluation.measurements import Measurements
from factpatch.models.evaluation.trials import run_trials
from factpatch.models.lm.forms import reworded
from factpatch.models.lm.scoring import perplexity, windows
from factpatch.models.progress import silent
from factpatch.models.revision import Revision
from factpatch.models.specs.edits import NO_GATES, Checks, EditSpec
from factpatch.models.specs.evaluations import Case, EvaluationSpec, Metric
from factpatch.models.specs.facts import Fact
from factpatch.models.specs.options import UnkeOptions
from factpatch.models.verify.answers import ask
from factpatch.models.verify.matching import rouge_l


class Cell(NamedTuple):
    options: dict[str, Any]
    batch: int = 4
    in_sequence: bool = False


def experiments(depth: int, count: int) -> dict[str, Cell]:
    return {
        "default": Cell({}),
        "MLP only": Cell({"modules": "mlp"}),
        "attention only": Cell({"modules": "attention"}),
        "no preservation loss": Cell({"preservation_weight": 0}),
        "no causal loss": Cell({"causal_weight": 0}),
        "neither loss": Cell({"preservation_weight": 0, "causal_weight": 0}),
        **{f"layer {layer}": Cell({"layer": layer}) for layer in (depth // 8, depth * 2 // 5)},
        **{f"batches of {size}": Cell({}, size) for size in (1, count)},
        "in sequence, 2 at a time": Cell({}, 2, in_sequence=True),
    }


def batches(facts: Sequence[Fact], size: int) -> list[Sequence[Fact]]:
    return [facts[start : start + size] for start in range(0, len(facts), size)]


def headline(
    base: Revision, facts: Sequence[Fact], options: dict[str, Any], checks: Checks, size: int
) -> Iterator[tuple[Revision, Sequence[Fact]]]:
    """Through the whole product. A rejected request is scored on the base, so its facts are misses."""
    for batch in batches(facts, size):
        spec = EditSpec(facts=records.bare(batch), method="unke", options=options, checks=checks)
        _, patch = edit(base, spec)
        yield (base if patch is None else base.drafting(patch)), batch


def experiment(
    base: Revision, facts: Sequence[Fact], cell: Cell, deltas: dict[int, Any]
) -> Iterator[tuple[Revision, Sequence[Fact]]]:
    settings = unke_settings(base, UnkeOptions(**cell.options))
    written = route(facts, EDITORS["unke"], None)
    if cell.in_sequence:
        revision = base
        for start in range(0, len(facts), cell.batch):
            batch = written[start : start + cell.batch]
            revision = revision.drafting(EDITORS["unke"].write(revision, batch, settings, silent), batch)
        yield revision, facts
        return
    if settings.layer not in deltas:
        deltas[settings.layer] = search_passages(base, written, settings, silent)
    for start in range(0, len(facts), cell.batch):
        part = slice(start, start + cell.batch)
        yield (
            base.drafting(
                train_on_deltas(base, written[part], deltas[settings.layer][part], settings, silent)
            ),
            facts[part],
        )


def sub_answers(revision: Revision, cases: Sequence[Case]) -> list[float]:
    """Each passage's `factscore`."""
    observed = run_trials(revision, EvaluationSpec(facts=cases, metrics=["factscore"]))
    return [each.scores["factscore"] for each in run.report(observed).facts]


def in_the_prompt(base: Revision, cases: Sequence[Case], size: int) -> Row:
    """No edit: each request's passages stand in the system prompt."""
    columns: dict[str, Metric] = {
        "ROUGE-L F1": "rouge_l",
        "on paraphrases": "paraphrase_rouge_l",
        "factscore": "factscore",
    }
    spec = EvaluationSpec(facts=cases, method="prompt", batch_size=size, metrics=[*columns.values()])
    found = run.report(run_trials(base, spec, before=Measurements()))
    return {"cell": "prompt"} | {
        name: percent([found.score(metric).value]) for name, metric in columns.items()
    }


def score(
    name: str,
    edits: Iterator[tuple[Revision, Sequence[Fact]]],
    cases: Mapping[str, Case],
    text: list[list[int]],
    before: float,
) -> Row:
    """`cases` have the sub-questions, by prompt."""
    began = time.perf_counter()
    questions, paraphrases, held, ratios, parts = [], [], [], [], []
    for revision, facts in edits:
        lm, written = revision.load(), route(facts, None, None)
        asked = [
            *written,
            *(reworded(w, fact.paraphrases[0]) for w, fact in zip(written, facts, strict=True)),
        ]
        answers = ask(lm, asked)
        scores = [rouge_l(answer.text, fact.target) for answer, fact in zip(answers, asked, strict=True)]
        questions += scores[: len(facts)]
        paraphrases += scores[len(facts) :]
        held += [answer.holds for answer in answers[: len(facts)]]
        ratios.append(perplexity(lm, text) / before - 1)
        parts += sub_answers(revision, [cases[fact.prompt] for fact in facts])
    row = {
        "cell": name,
        "ROUGE-L F1": percent(questions),
        "on paraphrases": percent(paraphrases),
        "factscore": percent(parts),
        "held": percent(held),
        "perplexity, mean +%": percent([fmean(ratios)]),
        "worst +%": percent([max(ratios)]),
        "seconds": round(time.perf_counter() - began),
    }
    print(row, flush=True)
    return row


def main() -> None:
    arguments = parser(__doc__, "HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments.add_argument("what", choices=["default", "single", "unedited", "prompt", "paper"], nargs="+")
    arguments.add_argument("--records", type=int, default=20, help="for the headline figures")
    arguments.add_argument("--cell-records", type=int, default=8, help="for each of the paper's experiments")
    arguments.add_argument("--cells", nargs="+", help="only these of the paper's experiments")
    arguments.add_argument("--batch", type=int, default=4, help="for the headline figures")
    arguments.add_argument("--windows", type=int, default=8, help="of 128 tokens, for perplexity")
    args = arguments.parse_args()
    base = open_model(args).revision()
    everything = records.unkebench(args.data)[args.start :]
    facts, few = everything[: args.records], everything[: args.cell_records]
    text = windows(base.load(), (args.data / "text/wikitext2-test.txt").read_text("utf-8"), 128)
    text = text[:: len(text) // args.windows][: args.windows]

    runs = {
        "unedited": iter([(base, facts)]),
        "default": headline(base, facts, {}, Checks(), args.batch),
        "single": headline(base, facts, {"profile": "published"}, NO_GATES, args.batch),
    }
    runs = {name: edits for name, edits in runs.items() if name in args.what}
    if "paper" in args.what:
        deltas: dict[int, Any] = {}
        cells = experiments(base.lm.depth, len(few)).items()
        runs |= {
            f"paper: {n}": experiment(base, few, c, deltas) for n, c in cells if n in (args.cells or [n])
        }
    before = perplexity(base.lm, text)
    cases = load(args.data / "unkebench/eval.json")[args.start :][: max(args.records, args.cell_records)]
    by_prompt = {case.prompt: case for case in cases}
    rows = [score(name, edits, by_prompt, text, before) for name, edits in runs.items()]
    if "prompt" in args.what:
        rows.append(in_the_prompt(base, cases[: args.records], args.batch))
    report("unke", args, rows)


if __name__ == "__main__":
    main()
