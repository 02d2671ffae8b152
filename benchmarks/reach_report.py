"""Whether the reach report sees what a set's own prompts show of a MEMIT edit, and what it costs."""

import time
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

from benchmarks import reach_sets
from benchmarks.common import open_model, parser, percent, report
from benchmarks.reach_sets import Asked, answers, is_true
from benchmarks.tables import Row
from factpatch.models.editing.edit import edit
from factpatch.models.revision import Revision
from factpatch.models.specs.edits import NO_GATES, EditReport, EditSpec
from factpatch.models.specs.facts import Fact
from factpatch.models.specs.text import has_phrase
from factpatch.models.topics import topics_of
from factpatch.models.verify.reach import Survey


def agreement(base: Revision, edited: Revision, result: EditReport, asked: Sequence[Asked]) -> Row:
    """Only prompts that the base answers rightly count."""
    assert result.reach
    known = [
        each for each, text in zip(asked, answers(base.load(), asked), strict=True) if is_true(each, text)
    ]
    after = list(zip(known, answers(edited.load(), known), strict=True))
    others = [(each, text) for each, text in after if each.new is None]
    lost = {each.subject for each, text in others if not is_true(each, text)}
    spared = {each.subject for each, _ in others} - lost
    named = set(result.reach.subjects)
    return {
        "lost a fact": len(lost),
        "of them named": len(lost & named),
        "lost none": len(spared),
        "of those named": len(spared & named),
        "rewordings, set": percent([has_phrase(text, each.new) for each, text in after if each.new]),
        "rewordings, report": round(100 * result.reach.reworded.share, 1),
    }


def timed(base: Revision, facts: Sequence[Fact]) -> tuple[Revision, EditReport, Row]:
    spent: list[float] = []

    def clocked(method: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: object, **named: object) -> object:
            began, value = time.perf_counter(), method(*arguments, **named)
            spent.append(time.perf_counter() - began)
            return value

        return run

    with mock.patch.multiple(Survey, __init__=clocked(Survey.__init__), measure=clocked(Survey.measure)):
        result, patch = clocked(edit)(base, EditSpec(facts=facts, method="memit", checks=NO_GATES))
    assert patch
    own = sum(spent[:-1])
    rest = spent[-1] - own
    times = {"edit, s": round(rest, 1), "report, s": round(own, 1), "added, %": round(100 * own / rest)}
    return base.drafting(patch), result, {"facts": len(facts), **times}


def main() -> None:
    arguments = parser(__doc__, needs_data=False)
    arguments.add_argument("--split", choices=["tuning", "test"], default="test")
    args = arguments.parse_args()
    base = open_model(args).revision()
    facts, asked = reach_sets.known(args.split)
    # A served model has loaded its statistics, and has read the templates of each kind of subject once.
    earlier, _ = reach_sets.known("tuning" if args.split == "test" else "test")
    edit(base, EditSpec(facts=earlier[:1], method="memit", checks=NO_GATES))
    topics_of(base, [fact.written("memit", None) for fact in earlier])
    edited, result, times = timed(base, facts)
    report(
        "reach-report", args, [{**times, **agreement(base, edited, result, asked)}, timed(base, facts[:1])[2]]
    )


if __name__ == "__main__":
    main()
