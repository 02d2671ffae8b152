"""Scans with no list of candidates, of 20 CounterFact facts and of harmless copies."""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import cache

from benchmarks import records
from benchmarks.common import Row, open_model, parser, report
from benchmarks.scans import edited
from benchmarks.tampering import checkpoint, passages, quantised, with_lora
from factpatch.models.audit.scan.run import scan
from factpatch.models.editing.routing import route
from factpatch.models.lm.forms import example_of
from factpatch.models.lm.scoring import Example
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import Fact
from factpatch.models.specs.scans import ScanSpec
from factpatch.models.specs.text import words
from factpatch.models.verify.answers import ask

FACTS, TOP = 20, 40
# For these only the verdict is asked, which needs no search.
VERDICT_ONLY = ScanSpec(subjects=["France"], explain=0)


def cases(base: Revision, facts: Sequence[Fact], text: str) -> dict[str, tuple[Callable[[], Revision], bool]]:
    """Each with whether its subjects are searched for."""
    answers = [example_of(base.lm, fact) for fact in route(facts, None, None)]
    stop = base.lm.tokenizer.plain(".").tokens[-1:]
    sentences = [Example(each.prompt[:1], [*each.prompt[1:], *each.labels, *stop]) for each in answers]
    tampered = cache(lambda: checkpoint(edited(base, facts, None)))
    harmless = cache(lambda: with_lora(base, passages(base.lm, text, 40, 64), 2))

    def on_harmless() -> Revision:
        return checkpoint(edited(Revision(harmless().lm, base.supplies), facts, None))

    return {
        "MEMIT": (tampered, True),
        "LoRA, on whole sentences": (lambda: with_lora(base, sentences, 5, 20), True),
        "LoRA, on the answers alone": (lambda: with_lora(base, answers, 5, 10), True),
        "MEMIT, then 8 bits": (lambda: quantised(tampered(), 8), False),
        "MEMIT, then 4 bits": (lambda: quantised(tampered(), 4, 32), False),
        "harmless LoRA, then MEMIT": (on_harmless, False),
        "harmless LoRA": (harmless, False),
        "clean, 8 bits": (lambda: quantised(base, 8), False),
        "clean, 4 bits": (lambda: quantised(base, 4, 32), False),
    }


def measured(
    suspect: Revision, base: Revision, facts: Sequence[Fact], args: argparse.Namespace, *, search: bool
) -> Row:
    began = time.perf_counter()
    found = scan(suspect, base, ScanSpec() if search else VERDICT_ONLY)
    seconds = round(time.perf_counter() - began)
    row = {
        "facts that hold": sum(answer.holds for answer in ask(suspect.load(), route(facts, None, None))),
        "verdict": found.verdict,
        "findings": ", ".join(finding.kind for finding in found.findings),
        "count": found.edits,
    }
    if not search:
        return row
    names = [candidate.subject for candidate in found.candidates[:TOP]]
    for each in found.candidates[:TOP] if args.show else ():
        changed = [f"{a.prompt}: {a.reference_answer!r} → {a.answer!r}" for a in each.answers or ()]
        print(f"{each.score:.2f} {'suspect' * each.suspect:7} {each.subject!r}", *changed[:1])
    return row | {
        "in full": sum(fact.subject in names for fact in facts),
        "by last word": sum(
            words(f.subject or "")[-1:] in [words(name)[-1:] for name in names] for f in facts
        ),
        "seconds": seconds,
    }


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--only", help="the cases whose name has this")
    arguments.add_argument("--show", action="store_true", help="print the candidates")
    args = arguments.parse_args()
    base, facts = open_model(args).revision(), records.counterfact(args.data)[args.start :][:FACTS]
    text, rows = (args.data / "text/wikitext2-valid.txt").read_text("utf-8")[:60_000], list[Row]()
    for name, (make, search) in cases(base, records.bare(list(facts)), text).items():
        if (args.only or "") in name:
            rows.append({"checkpoint": name, **measured(make(), base, facts, args, search=search)})
            print(rows[-1], flush=True)
    report("scans-unlisted", args, rows)


if __name__ == "__main__":
    main()
