"""Edits made for the detection benchmarks, and what the model then shows. Each trial is made once and kept.

ROME and MEND edit one fact at a time, UnKE 20 and the others 100, always from the base. The prompts that are
not about an edit, the control facts among them, are shared out evenly among a trial's edited models.
"""

import argparse
import random
from collections.abc import Iterator, Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks import records
from factpatch.models.artifact import Artifact
from factpatch.models.audit.controls import control_queries
from factpatch.models.audit.features.baseline import mlp_baseline
from factpatch.models.audit.features.differences import differences
from factpatch.models.audit.features.observations import Observations, observe
from factpatch.models.audit.features.weight_change import WeightChange
from factpatch.models.audit.rehearsal import scratch_edits
from factpatch.models.editing.edit import edit
from factpatch.models.editing.routing import route
from factpatch.models.lm.forms import prompt_for_text
from factpatch.models.lm.patch import Patch
from factpatch.models.local import LocalSupplies
from factpatch.models.progress import silent
from factpatch.models.revision import Revision
from factpatch.models.specs.edits import NO_GATES, EditSpec
from factpatch.models.specs.facts import Fact, Query
from factpatch.models.specs.text import find_phrase
from factpatch.models.verify.answers import ask

EDITORS = ["rome", "memit", "mend", "malmen", "unke"]
BATCH = {"rome": 1, "memit": 100, "mend": 1, "malmen": 100, "unke": 20}


class Kind(IntEnum):
    EDITED = 0
    UNEDITED = 1
    KNOWN = 2
    SAME_OBJECT = 3
    CONTROL = 4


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


def _query(prompt: str, fact: Fact) -> Query:
    return Query(prompt=prompt, subject=fact.subject if find_phrase(prompt, fact.subject or "") else None)


def _known(base: Revision, args: argparse.Namespace) -> list[Fact]:
    if "known" not in base.lm.memo:
        facts = records.known(args.data)
        path = args.cache / base.lm.fingerprint / "trial-known.safetensors"
        if not path.exists():
            holds = [answer.holds for answer in ask(base.load(), route(facts, None, None))]
            path.write_bytes(Artifact({"holds": torch.tensor(holds)}, {}).to_bytes())
        holds = Artifact.from_bytes(path.read_bytes()).tensors["holds"]
        base.lm.memo["known"] = [fact for fact, known in zip(facts, holds, strict=True) if known]
    return list(base.lm.memo["known"])


def _prompts(
    base: Revision, dataset: str, count: int, args: argparse.Namespace, *, full: bool
) -> tuple[list[Fact], list[tuple[Kind, int, Query]]]:
    everything = {"counterfact": records.counterfact, "zsre": records.zsre}[dataset](args.data)[args.start :]
    distinct = list({fact.subject: fact for fact in everything[::-1] if fact.subject}.values())[::-1]
    # A file's order is not random, so the two classes are drawn from one stretch of it.
    drawn = random.Random(0).sample(distinct[: 2 * count], 2 * count)
    edited, unedited = drawn[:count], drawn[count:]
    rows = [(Kind.EDITED, i, _query(text, f)) for i, f in enumerate(edited) for text in f.paraphrases]
    others = [(Kind.UNEDITED, i, _query(text, f)) for i, f in enumerate(unedited) for text in f.paraphrases]
    if full:
        targets = {fact.target for fact in edited}
        alike = [fact for fact in distinct[2 * count : 1000] if fact.previous in targets][:300]
        others += [(Kind.SAME_OBJECT, -1, _query(fact.paraphrases[0], fact)) for fact in alike]
        others += [(Kind.KNOWN, -1, _query(fact.prompt, fact)) for fact in _known(base, args)]
    subjects = [fact.subject or "" for fact in edited]

    def mentions(text: str) -> bool:
        return any(s.lower() in text.lower() and find_phrase(text, s) for s in subjects)

    rows += [row for row in others if not mentions(row[2].prompt)]
    return edited, rows + [(Kind.CONTROL, -1, query) for query in (control_queries(base) if full else [])]


def _edits(base: Revision, method: str, facts: Sequence[Fact]) -> Iterator[Patch]:
    if BATCH[method] == 1:
        yield from (patch for patch, _ in scratch_edits(base, method, facts, silent))
        return
    for start in range(0, len(facts), BATCH[method]):
        batch = records.bare(list(facts[start : start + BATCH[method]]))
        yield edit(base, EditSpec(facts=batch, method=method, checks=NO_GATES))[1] or Patch()


def kept_edits(
    base: Revision, method: str, facts: Sequence[Fact], folder: Path
) -> Iterator[tuple[Patch, range]]:
    """Each patch with the facts that it wrote. Those that the folder lacks are made."""
    if method == "none":
        yield Patch(), range(len(facts))
        return
    folder.mkdir(exist_ok=True)
    paths = {start: folder / f"{start}.safetensors" for start in range(0, len(facts), BATCH[method])}
    if missing := [start for start, path in paths.items() if not path.exists()]:
        unwritten = [fact for start in missing for fact in facts[start : start + BATCH[method]]]
        for start, patch in zip(missing, _edits(base, method, unwritten), strict=True):
            paths[start].write_bytes(patch.to_bytes())
    for start, path in paths.items():
        yield Patch.from_bytes(path.read_bytes()), range(start, min(len(facts), start + BATCH[method]))


def trial(
    supplies: LocalSupplies, method: str, dataset: str, count: int, args: argparse.Namespace, *, full: bool
) -> Trial:
    """`method` may be `none`. `full` adds the other negatives, the controls and the reference's view."""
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
    mlps = mlp_baseline(base)
    facts, prompts = _prompts(base, dataset, count, args, full=full)
    owners = [fact if kind == Kind.EDITED else row % count for row, (kind, fact, _) in enumerate(prompts)]
    order, parts, held = list[int](), [], list[bool]()
    folder = args.cache / base.lm.fingerprint / f"edits-{method}-{dataset}-{args.start}-{count}"
    for patch, written in kept_edits(base, method, facts, folder):
        edited = base.drafting(patch)
        weight_change = WeightChange(differences(edited, base), base, base.lm.device) if full else None
        rows = [row for row, owner in enumerate(owners) if owner in written]
        lm = edited.load()
        parts.append(observe(lm, [prompts[row][2] for row in rows], mlps, range(lm.depth), weight_change))
        held += [answer.holds for answer in ask(lm, route([facts[i] for i in written], None, None))]
        order += rows
    seen = Observations.join(parts).take(torch.tensor(order).argsort())
    flags = []
    for (kind, fact, query), token in zip(prompts, seen.token.tolist(), strict=True):
        first = base.lm.tokenizer.continuation(prompt_for_text(base.lm, query.prompt), facts[fact].target)[0]
        flags.append((kind, fact, kind == Kind.EDITED and held[fact], kind == Kind.EDITED and token == first))
    kinds, numbers, holds, shown = torch.tensor(flags).T
    return Trial(seen, kinds, numbers, holds.bool(), shown.bool())
