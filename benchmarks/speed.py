"""The product's edits, verification and gates included, against the plain implementation in the same run."""

import copy
import time
from collections.abc import Callable, Sequence
from functools import partial

from benchmarks import plain, records
from benchmarks.common import Row, open_model, parser, report
from factpatch.models.editing import edit
from factpatch.models.editors.registry import EDITORS
from factpatch.models.editors.routing import route
from factpatch.models.editors.statistics import cholesky
from factpatch.models.editors.subjects import gather_subjects
from factpatch.models.lm.model import LanguageModel
from factpatch.models.local import LocalSupplies
from factpatch.models.specs.edits import EditSpec
from factpatch.models.specs.facts import Fact
from factpatch.models.specs.options import OPTIONS


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def time_plain(supplies: LocalSupplies, method: str, facts: Sequence[Fact]) -> float:
    """MEMIT solves for the facts together, and ROME for each in turn."""
    base, editor = supplies.revision(), EDITORS[method]
    settings = editor.settle(base, OPTIONS[method](profile="published"))
    lm = LanguageModel(copy.deepcopy(base.load().model).float(), supplies.lm.tokenizer.backend)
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


def compare(supplies: LocalSupplies, method: str, requests: Sequence[Sequence[Fact]], baseline: int) -> Row:
    facts = [fact for request in requests for fact in request]
    specs = [EditSpec(facts=request, method=method) for request in requests]
    edit(supplies.revision(), EditSpec(facts=facts[-1:], method=method))
    fast = sum(seconds(partial(edit, supplies.revision(), spec)) for spec in specs) / len(facts)
    slow = time_plain(supplies, method, facts[:baseline]) / baseline
    return {
        "method": method,
        "facts a request": len(requests[0]),
        "plain, s/fact": round(slow, 2),
        "factpatch, s/fact": round(fast, 3),
        "times faster": round(slow / fast, 1),
    }


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--methods", nargs="+", default=["memit", "rome"], choices=["memit", "rome"])
    arguments.add_argument("--records", type=int, default=100, help="facts in MEMIT's request")
    arguments.add_argument("--baseline", type=int, default=5, help="facts on which the plain way is timed")
    args = arguments.parse_args()
    supplies = open_model(args)
    facts = records.bare(records.counterfact(args.data)[args.start :][: args.records])
    requests = {"memit": [facts], "rome": [[fact] for fact in facts[: args.baseline]]}
    report(
        "speed", args, [compare(supplies, method, requests[method], args.baseline) for method in args.methods]
    )


if __name__ == "__main__":
    main()
