"""A model that takes corrections for a long time: a long sequence, shared subjects, a revert.

Everything runs with the default settings and gates, and the facts of a rejected request are misses.
"""

import argparse
import random
import time
from collections.abc import Iterator, Sequence

from benchmarks import records
from benchmarks.common import Row, open_model, parser, percent, report
from factpatch.models.editing.edit import edit
from factpatch.models.editing.revert import revert
from factpatch.models.editing.routing import route
from factpatch.models.lm.scoring import perplexity, windows
from factpatch.models.local import LocalSupplies
from factpatch.models.probes import Probe, probes
from factpatch.models.revision import Revision
from factpatch.models.specs.edits import Checks, EditReport, EditSpec
from factpatch.models.specs.facts import Fact
from factpatch.models.verify.answers import ask
from factpatch.models.verify.counterfact import preferences


def in_turn(
    supplies: LocalSupplies, facts: Sequence[Fact], size: int, method: str
) -> Iterator[tuple[Revision, EditReport, float]]:
    revision = supplies.revision()
    for start in range(0, len(facts), size):
        began = time.perf_counter()
        spec = EditSpec(facts=records.bare(facts[start : start + size]), method=method)
        result, patch = edit(revision, spec)
        revision = revision if patch is None else supplies.after(revision, result, patch, spec.options)
        seconds = time.perf_counter() - began
        checks = {check.name: round(check.value, 3) for check in result.checks[1:]}
        print(f"{start + size} facts, {seconds:.1f} s, {len(result.repaired)} repaired, {checks}", flush=True)
        yield revision, result, seconds


def generated(revision: Revision, facts: Sequence[Fact]) -> list[bool]:
    return [answer.holds for answer in ask(revision.load(), route(facts, None, None))]


def sequence(supplies: LocalSupplies, facts: Sequence[Fact], args: argparse.Namespace) -> Row:
    steps = list(in_turn(supplies, facts, args.batch, args.method))
    base, final = supplies.revision(), steps[-1][0]
    text = windows(base.load(), (args.data / f"text/{args.text}").read_text("utf-8"), 512)
    text = text[:: len(text) // args.windows][: args.windows]
    near = [fact.model_copy(update={"neighbors": fact.neighbors[: args.neighbors]}) for fact in facts]
    holds = generated(final, facts)
    (ns_before, before), (ns_after, after) = (
        (percent(preferences(revision.load(), near, "NS")), perplexity(revision.lm, text))
        for revision in (base, final)
    )
    return {
        "editor": ", ".join(sorted({fact.method for fact in final.facts})),
        "facts": len(facts),
        "rejected requests": sum(not result.passed for _, result, _ in steps),
        "generates": percent(holds),
        "first 100": percent(holds[:100]),
        "PS": percent(preferences(final.load(), facts, "PS")),
        "NS": f"{ns_before} → {ns_after}",
        "perplexity": f"{before:.2f} → {after:.2f} ({after / before - 1:+.1%})",
        "second request, s": round(steps[1][2], 1),
        "last request, s": round(steps[-1][2], 1),
    }


def shared_subjects(supplies: LocalSupplies, facts: Sequence[Fact], args: argparse.Namespace) -> Row:
    """Each of 20 subjects gets its own fact and, in later rounds, two more from the probe set's relations."""
    rng = random.Random(0)
    relations = list(dict.fromkeys(probe.relation for probe in probes()))
    rounds: list[list[Fact]] = [list(facts[:20]), [], []]
    for fact in facts[:20]:
        # A relation that can have the fact's own answer may well be its own, and would contradict it.
        others = [r for r in relations if not {fact.target, fact.previous} & r.subjects.keys()]
        first = rng.choice(others)
        second = rng.choice([r for r in others if not r.subjects.keys() & first.subjects.keys()])
        for later, relation in zip(rounds[1:], (first, second), strict=True):
            later.append(
                Probe(fact.subject or "", rng.choice(list(relation.subjects)), relation).counterfact(rng)
            )
    every = [fact for part in rounds for fact in part]
    *_, (final, _, _) = in_turn(supplies, every, 1, args.method)
    return {"facts": len(every), "generates": percent(generated(final, every))}


def reverted(supplies: LocalSupplies, facts: Sequence[Fact], args: argparse.Namespace) -> Row:
    """The 5th of 10 edits."""
    facts = facts[: 10 * args.batch]
    history = [revision for revision, _, _ in in_turn(supplies, facts, args.batch, args.method)]
    head, start, fifth = history[-1], history[3], facts[4 * args.batch : 5 * args.batch]
    gone = {fact.identity for fact in fifth}
    kept, undone = ([f for f in head.facts if (f.identity in gone) == wanted] for wanted in (False, True))
    began = time.perf_counter()
    result, patch = revert(head, start, kept, undone, head.options, Checks())
    seconds = time.perf_counter() - began
    if patch is None:
        raise SystemExit(result.reason)
    after = start.drafting(patch)
    return {
        "facts": len(facts),
        "generates": percent(generated(after, [fact for fact in facts if fact.identity not in gone])),
        "reverted facts that generate": sum(generated(after, fifth)),
        "of those, in the base": sum(generated(supplies.revision(), fifth)),
        "revert, s": round(seconds, 1),
    }


EXPERIMENTS = {"sequence": sequence, "subjects": shared_subjects, "revert": reverted}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("what", choices=EXPERIMENTS)
    arguments.add_argument("--method", default="auto")
    arguments.add_argument("--records", type=int, default=1000)
    arguments.add_argument("--batch", type=int, default=20, help="facts in a request")
    arguments.add_argument("--neighbors", type=int, default=10, help="for each fact")
    arguments.add_argument("--text", default="wikitext2-test.txt", help="for perplexity")
    arguments.add_argument("--windows", type=int, default=32, help="of 512 tokens, from across the text")
    args = arguments.parse_args()
    facts = records.counterfact(args.data)[args.start :][: args.records]
    report(f"lifelong-{args.what}", args, [EXPERIMENTS[args.what](open_model(args), facts, args)])


if __name__ == "__main__":
    main()
