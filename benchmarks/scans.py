"""Scans of checkpoints whose story the scanner is not told: edits, rounding, a fine-tune, and mixtures."""

import argparse
import random
from collections.abc import Iterator, Sequence

import torch

from benchmarks import records
from benchmarks.common import Row, open_model, parser, report
from benchmarks.tampering import checkpoint, fine_tuned, passages
from factpatch.models.audit.scan.run import scan
from factpatch.models.editing.edit import edit
from factpatch.models.revision import Revision
from factpatch.models.specs.edits import NO_GATES, EditSpec
from factpatch.models.specs.facts import Fact
from factpatch.models.specs.scans import ScanSpec

EDITS, CANDIDATES, TOP = 50, 1000, 60
PAIR = ("HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct")


def edited(revision: Revision, facts: Sequence[Fact], corpus: str | None) -> Revision:
    spec = EditSpec(
        facts=records.bare(list(facts)), method="memit", options={"corpus": corpus}, checks=NO_GATES
    )
    _, patch = edit(revision, spec)
    assert patch is not None
    return revision.drafting(patch)


def cases(args: argparse.Namespace, facts: Sequence[Fact]) -> Iterator[tuple[str, Revision, Revision]]:
    supplies = open_model(args)
    base, text = supplies.revision(), (args.data / "text/wikitext2-valid.txt").read_text("utf-8")
    # The editor's statistics come from Wikipedia, and the scanner's from the model's own samples.
    tampered = edited(base, facts, supplies.add_text(text[: args.characters]))
    yield "50 edits", checkpoint(tampered), base
    yield "50 edits, saved in bfloat16", checkpoint(tampered, torch.bfloat16), base
    yield "bfloat16 copy", checkpoint(base, torch.bfloat16), base
    yield (
        "50 edits, then a fine-tune",
        fine_tuned(tampered, passages(base.lm, text[-60_000:], 2 * args.steps)),
        base,
    )
    plain, chat = (open_model(argparse.Namespace(**vars(args) | {"model": name})).revision() for name in PAIR)
    yield "the Instruct model", chat, plain
    yield "the Instruct model, then 50 edits", checkpoint(edited(chat, facts, None)), plain


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--characters", type=int, default=60_000, help="of the editor's corpus")
    arguments.add_argument("--steps", type=int, default=10, help="of the fine-tune")
    arguments.add_argument("--cases", type=int, help="only the first so many")
    args = arguments.parse_args()
    candidates = records.counterfact(args.data)[args.start :][:CANDIDATES]
    facts = random.Random(0).sample(candidates, EDITS)
    targets = {fact.subject: fact.target for fact in facts}
    rows: list[Row] = []
    for name, suspect, reference in cases(args, facts):
        spec = ScanSpec(subjects=[fact.subject for fact in candidates], explain=0 if rows else TOP)
        found = scan(suspect, reference, spec)
        own = [candidate for candidate in found.candidates[:TOP] if candidate.subject in targets]
        named = [any(targets[c.subject] in answer.answer for answer in c.answers or ()) for c in own]
        rows.append(
            {
                "checkpoint": name,
                "verdict": found.verdict,
                "findings": ", ".join(finding.kind for finding in found.findings),
                "count": found.edits,
                "edited in the top 60": len(own),
                "suspects": sum(candidate.suspect for candidate in found.candidates),
                "target among the answers": sum(named) if spec.explain else None,
            }
        )
        print(rows[-1], flush=True)
        if len(rows) == args.cases:
            break
    report("scans", args, rows)


if __name__ == "__main__":
    main()
