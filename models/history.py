"""A history of patches: its next revision, and few patches that stand for many."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from factpatch.models.lm.patch import LowRank, Patch, Sites
from factpatch.models.revision import Revision
from factpatch.models.specs.edits import EditReport
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.fates import FactStatus, fates
from factpatch.models.specs.options import Options
from factpatch.models.specs.text import normalise


class Snapshot(NamedTuple):
    """In this order, the two give the weights and the key history of the patches that they replace."""

    sums: Patch
    sites: Patch
    """Apart, since it grows with the facts and only editors read it."""


def snapshot(revision: Revision) -> Snapshot:
    sums = {name: change.cpu() for name, change in revision.load().weights.changes().items()}
    sites = [each for patch in revision.patches for each in patch.sites]
    neurons = {place: facts for patch in revision.patches for place, facts in patch.neurons.items()}
    return Snapshot(Patch(dense=sums), Patch(sites=_latest(sites), neurons=neurons))


def merged(patches: Iterable[Patch]) -> Patch:
    """One patch that stays low-rank where they all are. Its weights are theirs up to rounding."""
    factors: dict[str, list[LowRank]] = defaultdict(list)
    dense: dict[str, Tensor] = {}
    sites: list[Sites] = []
    neurons: dict[tuple[int, int], Sequence[str]] = {}
    for patch in patches:
        for name, pair in patch.low_rank.items():
            factors[name].append(pair)
        dense |= {name: dense.get(name, 0) + change for name, change in patch.dense.items()}
        sites += patch.sites
        neurons.update(patch.neurons)
    return Patch({name: _joined(pairs) for name, pairs in factors.items()}, dense, _latest(sites), neurons)


def _joined(pairs: Sequence[LowRank]) -> LowRank:
    b, a = torch.cat([pair.b for pair in pairs], 1), torch.cat([pair.a for pair in pairs])
    outputs, inputs = len(b), a.shape[1]
    if len(a) <= min(outputs, inputs):
        return LowRank(b, a)
    # No matrix has a higher rank than its shorter side.
    identity = torch.eye(min(outputs, inputs), device=b.device)
    return LowRank(identity, b @ a) if outputs <= inputs else LowRank(b @ a, identity)


def _latest(history: Sequence[Sites]) -> tuple[Sites, ...]:
    """Without the rows whose facts have all been written again since, at every one of their layers."""
    later: set[tuple[str, int]] = set()
    kept = []
    for sites in reversed(history):
        places = [{(fact, layer) for fact in facts for layer in sites.keys} for facts in sites.facts]
        rows = [row for row, written in enumerate(places) if not written <= later]
        later.update(*places)
        if rows:
            kept.append(_rows(sites, rows))
    return tuple(reversed(kept))


def advance(parent: Revision, report: EditReport, patch: Patch, options: Options | None = None) -> Revision:
    """The revision that an edit with these options makes. It keeps its parent's supplies."""
    earlier: dict[WrittenFact, FactStatus] = dict.fromkeys(parent.lost, "lost")
    earlier.update((fact, "active") for fact in parent.facts)
    after = dict(zip(earlier, fates(report, earlier.items()), strict=True))
    held = {fact.identity: fact.written() for fact in report.facts if fact.status == "held"}.values()
    known = {fact: own for fact, own in parent.options.items() if after.get(fact) in ("active", "lost")}
    return Revision(
        parent.lm,
        parent.supplies,
        [*parent.patches, patch],
        [*(fact for fact in (*parent.facts, *parent.lost) if after[fact] == "active"), *held],
        number=parent.number + 1,
        lost=[fact for fact in earlier if after[fact] == "lost"],
        options=known | {fact: options.of(fact.method) for fact in held if options},
    )


def relabelled_sites(revision: Revision) -> Patch:
    """Older patches record "Maße" as "masse". This records its keys again, before "Masse" can be written."""
    identities = {fact.identity for fact in (*revision.facts, *revision.lost)}
    renamed = {normalise(each): each for each in identities if "ß" in each}
    if not renamed:
        return Patch()
    history = [sites for patch in revision.patches for sites in patch.sites]
    recorded = {name for sites in history for row in sites.facts for name in row}
    renamed = {old: new for old, new in renamed.items() if new not in recorded and old not in identities}
    found = []
    for sites in history:
        names = [[renamed[name] for name in row if name in renamed] for row in sites.facts]
        if rows := [row for row, own in enumerate(names) if own]:
            found.append(_rows(replace(sites, facts=names), rows))
    return Patch(sites=_latest(found))


def _rows(sites: Sites, rows: list[int]) -> Sites:
    keys = {layer: keys[rows] for layer, keys in sites.keys.items()}
    return Sites([sites.facts[row] for row in rows], keys, sites.values[rows])


def remembered_sites(head: Revision, facts: set[WrittenFact]) -> list[Sites]:
    """The rows at which these facts, and no others, were last written."""
    wanted = {fact.identity for fact in facts}
    found: list[Sites] = []
    for patch in reversed(head.patches):
        for sites in reversed(patch.sites):
            if rows := [row for row, shared in enumerate(sites.facts) if wanted.issuperset(shared)]:
                found.append(_rows(sites, rows))
            wanted.difference_update(*sites.facts)
    return found[::-1]
