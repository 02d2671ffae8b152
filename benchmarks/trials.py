"""Edits for the DEED paper's experiments, and what the model then shows. Each trial is made once and kept.

ROME and MEND edit one fact at a time, UnKE 20 and the others 100, always from the base. The prompts that are
not about an edit are shared out evenly among a trial's edited models.
"""

import argparse
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks import records
from benchmarks.kept_edits import BATCH, drawn_facts, kept_edits, query_of
from factpatch.models.artifact import Artifact
from factpatch.models.audit.features.observations import Observations, observe
from factpatch.models.editing.routing import route
from factpatch.models.lm.forms import prompt_for_text
from factpatch.models.local import LocalSupplies
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import Fact, Query
from factpatch.models.specs.text import find_phrase
from factpatch.models.verify.answers import ask

EDITORS = ["rome", "memit", "mend", "malmen", "unke"]


class Kind(IntEnum):
    EDITED = 0
    UNEDITED = 1
    SAME_OBJECT = 3


class Trial(NamedTuple):
    """A row for each prompt. Trials on one data set have the same rows, whatever the editor."""

    seen: Observations
    kind: Tensor
    fact: Tensor
    """For an edited or an unedited paraphrase, the number of its record."""
    held: Tensor
    """The edit holds on its own prompt."""
    shown: Tensor
    """The first token of the edit's target is the likeliest on this paraphrase."""

    def rows(self, kind: Kind) -> Tensor:
        return (self.kind == kind).nonzero()[:, 0]


def _prompts(
    dataset: str, count: int, args: argparse.Namespace, *, full: bool
) -> tuple[list[Fact], list[tuple[Kind, int, Query]]]:
    everything = {"counterfact": records.counterfact, "zsre": records.zsre}[dataset](args.data)[args.start :]
    edited, unedited, later = drawn_facts(everything, count)
    rows = [(Kind.EDITED, i, query_of(text, f)) for i, f in enumerate(edited) for text in f.paraphrases]
    others = [(Kind.UNEDITED, i, query_of(text, f)) for i, f in enumerate(unedited) for text in f.paraphrases]
    if full:
        targets = {fact.target for fact in edited}
        alike = [fact for fact in later[: 1000 - 2 * count] if fact.previous in targets][:300]
        others += [(Kind.SAME_OBJECT, -1, query_of(fact.paraphrases[0], fact)) for fact in alike]
    subjects = [fact.subject or "" for fact in edited]

    def mentions(text: str) -> bool:
        return any(s.lower() in text.lower() and find_phrase(text, s) for s in subjects)

    return edited, rows + [row for row in others if not mentions(row[2].prompt)]


def trial(
    supplies: LocalSupplies, method: str, dataset: str, count: int, args: argparse.Namespace, *, full: bool
) -> Trial:
    """`method` may be `none`. `full` adds unedited facts whose true answer is an edit's target."""
    name = f"trial-{method}-{dataset}-{args.start}-{count}-{full}.safetensors"
    path = args.cache / supplies.lm.fingerprint / name
    if not path.exists():
        print(f"Making {name}", flush=True)
        made = _make(supplies.revision(), method, dataset, count, args, full=full)
        path.write_bytes(
            Artifact(made.seen.columns() | dict(zip(Trial._fields[1:], made[1:], strict=True)), {}).to_bytes()
        )
    stored = Artifact.from_bytes(path.read_bytes())
    return Trial(Observations.stored_in(stored), *(stored.tensors[name] for name in Trial._fields[1:]))


def _make(
    base: Revision, method: str, dataset: str, count: int, args: argparse.Namespace, *, full: bool
) -> Trial:
    facts, prompts = _prompts(dataset, count, args, full=full)
    owners = [fact if kind == Kind.EDITED else row % count for row, (kind, fact, _) in enumerate(prompts)]
    order, parts, held = list[int](), [], list[bool]()
    folder = args.cache / base.lm.fingerprint / f"edits-{method}-{dataset}-{args.start}-{count}"
    for patch, written in kept_edits(base, method, facts, min(100, BATCH.get(method, 0)), folder, args.data):
        edited = base.drafting(patch)
        rows = [row for row, owner in enumerate(owners) if owner in written]
        lm = edited.load()
        parts.append(observe(lm, [prompts[row][2] for row in rows], None, range(lm.depth)))
        held += [answer.holds for answer in ask(lm, route([facts[i] for i in written], None, None))]
        order += rows
    seen = Observations.join(parts).take(torch.tensor(order).argsort())
    flags = []
    for (kind, fact, query), token in zip(prompts, seen.token.tolist(), strict=True):
        first = base.lm.tokenizer.continuation(prompt_for_text(base.lm, query.prompt), facts[fact].target)[0]
        flags.append((kind, fact, kind == Kind.EDITED and held[fact], kind == Kind.EDITED and token == first))
    kinds, numbers, holds, shown = torch.tensor(flags).T
    return Trial(seen, kinds, numbers, holds.bool(), shown.bool())
