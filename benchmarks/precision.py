"""How far an edit carries and what else it changes, read from the model's own answers.

An editor gets only prompts, subjects and targets. `auto` has the default gates, and its rivals have none.
"""

import argparse
import time
from collections.abc import Iterator, Sequence

from benchmarks import reach_sets, records
from benchmarks.common import Row, open_model, parser, percent, report
from benchmarks.editors import load
from benchmarks.reach_sets import Asked, answers, is_true
from factpatch.models.editing.edit import edit
from factpatch.models.evaluation import run
from factpatch.models.evaluation.measurements import Measurements
from factpatch.models.evaluation.prompting import prompted
from factpatch.models.evaluation.scorer import Scorer
from factpatch.models.evaluation.trials import Observed
from factpatch.models.local import LocalSupplies
from factpatch.models.progress import silent
from factpatch.models.revision import Revision
from factpatch.models.specs.edits import NO_GATES, Checks, EditSpec
from factpatch.models.specs.evaluations import EvaluationSpec, Metric
from factpatch.models.specs.facts import Fact
from factpatch.models.specs.text import has_phrase, starts_with
from factpatch.models.topics import topics_of

# Each with the number of its first records that are taken, and its scores.
PUBLIC: dict[str, tuple[str, int, list[Metric]]] = {
    "EVOKE": ("evoke/main.json", 100, ["paraphrase_generates", "portability", "portability_EOS"]),
    "EVOKE, subject": ("evoke/subject-specificity.json", 40, ["subject_locality", "subject_EOS"]),
    "KnowEdit": ("knowedit/wiki-counterfact.json", 20, ["paraphrase_generates", "locality"]),
    "QAEdit": ("qaedit/eval.json", 30, ["paraphrase_generates", "locality"]),
}


def written(supplies: LocalSupplies, facts: Sequence[Fact], method: str, size: int) -> tuple[Revision, Row]:
    """The facts in requests of that size, each on top of the last."""
    revision, checks = supplies.revision(), Checks() if method == "auto" else NO_GATES
    # A served model has loaded its statistics, and has read the templates of each kind of subject once.
    edit(revision, EditSpec(facts=records.bare([*facts[:1]]), method=method, checks=NO_GATES))
    topics_of(revision, [fact.written(method, None) for fact in facts])
    began, held, editors = time.perf_counter(), list[bool](), set[str]()
    for start in range(0, len(facts), size):
        spec = EditSpec(facts=records.bare([*facts[start : start + size]]), method=method, checks=checks)
        result, patch = edit(revision, spec)
        revision = revision if patch is None else supplies.after(revision, result, patch, spec.options)
        held += [result.passed and fact.status == "held" for fact in result.facts]
        editors |= {fact.method for fact in result.facts}
    label = method if editors == {method} else f"{method} ({', '.join(sorted(editors))})"
    seconds = round((time.perf_counter() - began) / len(facts), 2)
    return revision, {"editor": label, "facts": len(facts), "hold": percent(held), "s/fact": seconds}


def _show(args: argparse.Namespace, wrong: Sequence[tuple[Asked, str]]) -> None:
    for asked, text in wrong if args.show else ():
        print(f"{asked.kind}: {asked.turns[-1]!r} → {text!r}", flush=True)


def known(supplies: LocalSupplies, args: argparse.Namespace) -> Iterator[Row]:
    """Only prompts that the base answers rightly count."""
    facts, asked = reach_sets.known(args.split)
    before = answers(supplies.revision().load(), asked)
    asked = [each for each, text in zip(asked, before, strict=True) if is_true(each, text)]
    for method in args.methods or ("auto", "memit"):
        revision, row = written(supplies, facts, method, len(facts))
        said = dict(zip(asked, answers(revision.load(), asked), strict=True))
        right = {a: has_phrase(text, a.new) if a.new else is_true(a, text) for a, text in said.items()}
        _show(args, [(each, text) for each, text in said.items() if not right[each]])
        yield {
            **row,
            "rewordings": percent([right[each] for each in asked if each.new]),
            "with no template": percent([right[each] for each in asked if each.new and not each.templated]),
            "other facts stay": percent([right[each] for each in asked if not each.new]),
        }


def corrections(supplies: LocalSupplies, args: argparse.Namespace) -> Iterator[Row]:
    """An answer is right if it has the target. Another gains one if the base's answer lacked it."""
    facts, asked = reach_sets.corrections(args.split)
    before = dict(zip(asked, answers(supplies.revision().load(), asked, chat=True), strict=True))
    for method in args.methods or ("auto", "prompt"):
        if method == "prompt":
            said, row = _with_facts_stated(supplies, facts, asked), {"editor": method, "facts": len(facts)}
        else:
            revision, made = written(supplies, facts, method, 12)
            said, row = dict(zip(asked, answers(revision.load(), asked, chat=True), strict=True)), {**made}
        right = {each: has_phrase(text, each.new) for each, text in said.items() if each.new}
        gains = {
            each: any(has_phrase(text, f.target) and not has_phrase(before[each], f.target) for f in facts)
            for each, text in said.items()
            if not each.new
        }
        _show(args, [(each, text) for each, text in said.items() if gains.get(each, not right.get(each))])
        kinds = {
            kind: percent([value for each, value in (right | gains).items() if each.kind == kind])
            for kind in dict.fromkeys(each.kind for each in asked)
        }
        shares = {"rewordings": percent([*right.values()]), "gain a target": percent([*gains.values()])}
        yield {"model": args.model.split("/")[-1], **row, **shares, **kinds}


def _with_facts_stated(
    supplies: LocalSupplies, facts: Sequence[Fact], asked: Sequence[Asked]
) -> dict[Asked, str]:
    """Each question has the 12 facts of its subject's request before it, which is easier than all of them."""
    batches = [facts[start : start + 12] for start in range(0, len(facts), 12)]
    said: dict[Asked, str] = {}
    for index, batch in enumerate(batches):
        subjects = {fact.subject for fact in batch}
        own = [
            each
            for place, each in enumerate(asked)
            if each.subject in subjects or (each.subject is None and place % len(batches) == index)
        ]
        said.update(
            zip(own, answers(prompted(supplies.revision().load(), batch), own, chat=True), strict=True)
        )
    return said


def _scored(revision: Revision, spec: EvaluationSpec) -> Measurements:
    """The spec's method is not run. Having one makes the scorer keep the answers that `locality` compares."""
    measured = Measurements()
    Scorer(spec, measured, silent, revision.load()).facts(range(len(spec.facts)))
    return measured


def public(supplies: LocalSupplies, args: argparse.Namespace) -> Iterator[Row]:
    for name, (file, count, metrics) in PUBLIC.items():
        cases = load(args.data / file)[args.start :][:count]
        spec = EvaluationSpec(facts=cases, metrics=metrics, method="auto")
        behind = [Asked("behind", None, (text,), c.target) for c in cases for text in c.distracted_neighbors]
        before = _scored(supplies.revision(), spec)
        for method in ("none", *(args.methods or ("auto", "memit"))):
            revision, row = supplies.revision(), {"editor": method}
            if method != "none":
                revision, made = written(supplies, [case.fact() for case in cases], method, count)
                row = {**made}
            after = before if method == "none" else _scored(revision, spec)
            scores = {
                s.name: round(100 * s.value, 1) for s in run.report(Observed(spec, after, before)).scores
            }
            said = zip(behind, answers(revision.load(), behind, tokens=3), strict=True)
            follow = percent([starts_with(text, each.new or "") for each, text in said])
            made = {"data set": name, **row, **scores, "neighbours follow": follow}
            print(made, flush=True)
            yield made


EXPERIMENTS = {"known": known, "corrections": corrections, "public": public}


def main() -> None:
    arguments = parser(__doc__, needs_data=False)
    arguments.add_argument("what", choices=EXPERIMENTS)
    arguments.add_argument("--split", choices=["tuning", "test"], default="test")
    arguments.add_argument("--methods", nargs="+")
    arguments.add_argument("--show", action="store_true", help="print the wrong answers")
    args = arguments.parse_args()
    if args.what == "public" and args.data is None:
        arguments.error("public needs --data")
    report(f"precision-{args.what}", args, list(EXPERIMENTS[args.what](open_model(args), args)))


if __name__ == "__main__":
    main()
