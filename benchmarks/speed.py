"""The served product, with a warm worker and verification included, against plain code in the same run."""

import argparse
import copy
import random
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch

from benchmarks import plain, records, workloads
from benchmarks.common import Row, open_model, parser, percent, report
from benchmarks.matrix_rate import matrix_rate, operations
from benchmarks.plain_unke import plain_unke
from benchmarks.served import UNGATED, Served, served
from factpatch.models.editing.edit import edit
from factpatch.models.editing.routing import route
from factpatch.models.editors.locate_edit.subjects import gather_subjects
from factpatch.models.editors.registry import EDITORS
from factpatch.models.lm.forms import example_of
from factpatch.models.lm.model import LanguageModel
from factpatch.models.local import LocalSupplies
from factpatch.models.specs.edits import EditSpec
from factpatch.models.specs.facts import Fact
from factpatch.models.specs.options import OPTIONS
from factpatch.models.statistics.keys import cholesky
from factpatch.models.statistics.text import ordinary_text
from factpatch.models.verify.answers import ask
from factpatch.models.verify.matching import rouge_l

# The paper's steps and samples. One vector does not carry a whole passage in GPT-2, so no gate would pass.
SINGLE_VECTOR = {
    "form": "single",
    "steps": 25,
    "learning_rate": 0.5,
    "block_steps": 50,
    "block_rate": 0.01,
    "preservation_weight": 1,
    "preservation_samples": 20,
    "rewordings": 0,
    "retries": 0,
}
_FORWARD_BATCH = 64
_PLAIN: dict[str, float] = {}
"""Seconds a fact, by method, once this run has measured them."""


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def timed_edit(service: Served, facts: Sequence[Fact], method: str, **more: Any) -> tuple[Row, float]:
    """From the base, and from the request to the committed revision."""
    if service.model("m").head:
        service.timed("/models/m/rollback", {"to": 0})
    stated = [fact.model_dump(mode="json", exclude_defaults=True) for fact in records.bare(list(facts))]
    job, taken = service.timed("/edits", {"model": "m", "method": method, "facts": stated, **more})
    if job["result"]["outcome"] != "applied":
        raise RuntimeError(job["result"]["reason"])
    return job["result"], taken


def _copy(supplies: LocalSupplies) -> LanguageModel:
    lm = supplies.revision().load()
    return LanguageModel(copy.deepcopy(lm.model).float(), lm.tokenizer.backend)


def _row(work: str, slow: float, fast: float, note: str) -> Row:
    ratio = round(slow / fast, 2)
    return {
        "work": work,
        "plain, s": round(slow, 2),
        "factpatch, s": round(fast, 3),
        "ratio": ratio,
        "": note,
    }


def time_plain(supplies: LocalSupplies, method: str, facts: Sequence[Fact]) -> float:
    """MEMIT solves for the facts together, and ROME for each in turn."""
    editor, lm = EDITORS[method], _copy(supplies)
    settings = editor.resolve(supplies.revision(), OPTIONS[method](profile="published"))
    factors = {
        layer: cholesky(supplies.get(settings.statistics), layer, lm.device).double()
        for layer in settings.layers
    }
    moments = {layer: settings.preservation * lower @ lower.T for layer, lower in factors.items()}
    # One goal a fact: the second one of a subject that opens its prompt is the product's addition.
    subjects = [gather_subjects(lm, [fact], plain.CONTEXTS[method], 0) for fact in route(facts, editor, None)]
    goals = [max(group, key=lambda subject: len(subject.rows)).goal for group in subjects]
    batches = [goals] if method == "memit" else [[goal] for goal in goals]
    return sum(
        seconds(partial(plain.plain_edit, lm, b, settings, moments, rome=method == "rome")) for b in batches
    )


def solved(method: str, service: Served, supplies: LocalSupplies, args: argparse.Namespace) -> Iterator[Row]:
    """The precise editor is set against plain MEMIT."""
    *facts, spare = workloads.facts(args.data, 101)
    timed_edit(service, [spare], method)
    requests = [[fact] for fact in facts[: args.baseline]] if method == "rome" else [facts]
    results, times = zip(*(timed_edit(service, request, method) for request in requests), strict=True)
    count, held = sum(map(len, requests)), sum(result["counts"]["held"] for result in results)
    baseline = "memit" if method == "precise" else method
    if baseline not in _PLAIN:
        _PLAIN[baseline] = time_plain(supplies, baseline, facts[: args.baseline]) / args.baseline
    work = f"{method}, {len(requests[0])} a request, per fact"
    row = _row(work, _PLAIN[baseline], sum(times) / count, f"{held} of {count} hold")
    yield {**row, "of the matrix rate, %": share_of_rate(supplies, method, spare, requests, sum(times))}


def share_of_rate(
    supplies: LocalSupplies, method: str, spare: Fact, requests: Sequence[Sequence[Fact]], taken: float
) -> int:
    """The same requests run again in this process, where their products can be counted."""
    base, specs = supplies.revision(), [EditSpec(facts=records.bare([*f]), method=method) for f in requests]
    edit(base, EditSpec(facts=records.bare([spare]), method=method))
    return round(
        100 * operations(lambda: [edit(base, spec) for spec in specs]) / taken / matrix_rate(base.lm)
    )


def single_vector(service: Served, supplies: LocalSupplies, args: argparse.Namespace) -> Iterator[Row]:
    *facts, spare = workloads.passages(args.data, args.passages + 1)
    timed_edit(
        service, [spare], "unke", options=SINGLE_VECTOR | {"steps": 2, "block_steps": 1}, checks=UNGATED
    )
    _, fast = timed_edit(service, facts, "unke", options=SINGLE_VECTOR, checks=UNGATED)

    base, editor, lm = supplies.revision(), EDITORS["unke"], _copy(supplies)
    settings, written = editor.resolve(base, OPTIONS["unke"](**SINGLE_VECTOR)), route(facts, editor, None)
    preserved = random.Random(0).sample(ordinary_text(base, None), settings.preservation_samples)
    slow = seconds(partial(plain_unke, lm, [example_of(lm, fact) for fact in written], preserved, settings))

    theirs = [answer.text for answer in ask(LanguageModel(lm.model, lm.tokenizer.backend), written)]
    asked = [{"prompt": f.prompt, "max_tokens": len(example_of(lm, f).labels) * 5 // 4 + 4} for f in written]
    replies = (service.http.post("/v1/completions", json={"model": "m"} | each).json() for each in asked)
    scores = [
        percent([rouge_l(text, fact.target) for text, fact in zip(texts, facts, strict=True)])
        for texts in (theirs, [reply["choices"][0]["text"] for reply in replies])
    ]
    work = f"unke, one vector, {len(facts)} passages"
    yield _row(work, slow, fast, "ROUGE-L {} plain, {} factpatch".format(*scores))


@torch.no_grad()
def _forward(lm: LanguageModel, prompts: Sequence[str]) -> None:
    """transformers at its best: batches of like length, and logits at one position alone."""
    rows = sorted((lm.tokenizer.plain(prompt).tokens for prompt in prompts), key=len)
    for start in range(0, len(rows), _FORWARD_BATCH):
        batch = [lm.index(row) for row in rows[start : start + _FORWARD_BATCH]]
        lm.model(torch.nn.utils.rnn.pad_sequence(batch, batch_first=True), logits_to_keep=1, use_cache=False)


def audits(service: Served, supplies: LocalSupplies, args: argparse.Namespace) -> Iterator[Row]:
    facts = workloads.facts(args.data, 1000)
    timed_edit(service, facts[:20], "memit")
    asked = [
        {"prompt": (text := fact.paraphrases[0])}
        | ({"subject": fact.subject} if fact.subject in text else {})
        for fact in facts
    ]
    forward = partial(_forward, supplies.revision().load(), [each["prompt"] for each in asked])
    for detector in ("deed", "auto"):
        request = {"model": "m", "detector": detector, "answer_tokens": 1}
        # More than a few facts, so that the same worker is warmed.
        service.timed("/audit", request | {"facts": asked[-100:]})
        slow = seconds(forward)
        _, taken = service.timed("/audit", request | {"facts": asked})
        yield _row(f"audit of {len(asked)}, {detector}", slow, taken, f"{taken / slow:.2f} forward passes")


PARTS = {
    "memit": partial(solved, "memit"),
    "rome": partial(solved, "rome"),
    "precise": partial(solved, "precise"),
    "unke": single_vector,
    "audit": audits,
}


def main() -> None:
    arguments = parser(__doc__, needs_data=False)
    arguments.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS)
    arguments.add_argument("--baseline", type=int, default=5, help="facts on which the plain way is timed")
    arguments.add_argument("--passages", type=int, default=4)
    args = arguments.parse_args()
    supplies, rows = open_model(args), []
    with served(args.cache / "service", {"m": args.model}) as service:
        for part in args.parts:
            for row in PARTS[part](service, supplies, args):
                print(row, flush=True)
                rows.append(row)
    report("speed", args, rows)


if __name__ == "__main__":
    main()
