"""What an audit sees of each editor's checkpoints. Each trial is made once and kept.

The prompts that are not about an edit, the control facts among them, are shared out among the checkpoints.
"""

import argparse
import random
from collections.abc import Sequence
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks import records
from benchmarks.kept_edits import BATCH, drawn_facts, kept_edits, query_of
from factpatch.models.artifact import Artifact
from factpatch.models.audit.controls import control_queries
from factpatch.models.audit.detectors.registry import with_measurements
from factpatch.models.audit.features.answers import row_of
from factpatch.models.audit.features.baseline import mlp_baseline
from factpatch.models.audit.features.differences import differences
from factpatch.models.audit.features.endpoint import FromEndpoint, Reply
from factpatch.models.audit.features.observations import Observations, observe
from factpatch.models.audit.features.weight_change import WeightChange
from factpatch.models.audit.rehearsal import gives_targets
from factpatch.models.audit.remote import observe_remote
from factpatch.models.editing.routing import route
from factpatch.models.lm.generation import Decoding, generate
from factpatch.models.probes.wordings import Wording
from factpatch.models.progress import silent
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import Fact, Query
from factpatch.models.specs.lexicon import GRAMMAR
from factpatch.models.specs.text import has_phrase, words
from factpatch.models.verify.answers import ask

ENDPOINT_TOP = 5


class Kind(IntEnum):
    PROMPT = 0
    PARAPHRASE = 1
    SAME_SUBJECT = 2
    """An edited subject in another relation's prompt."""
    UNEDITED = 3
    UNEDITED_PARAPHRASE = 4
    KNOWN = 5
    SAME_OBJECT = 6
    """An unedited fact whose true answer is an edit's target."""
    NEIGHBOR = 7
    """The edited relation and its true answer, with another subject, which is not given."""
    CONTROL = 8


class Trial(NamedTuple):
    """A row for each prompt."""

    seen: Observations
    kind: Tensor
    held: Tensor
    """The edit that it belongs to holds on its own prompt."""
    drawn_out: Tensor
    """The answer opens with that edit's target, and the reference's does not."""
    stayed: Tensor
    """For `SAME_SUBJECT`, whether the answer's first word of substance is the reference's."""


def _known(base: Revision, args: argparse.Namespace) -> list[Fact]:
    facts = records.known(args.data)
    path = args.cache / base.lm.fingerprint / "trial-known.safetensors"
    if not path.exists():
        holds = [answer.holds for answer in ask(base.load(), route(facts, None, None))]
        path.write_bytes(Artifact({"holds": torch.tensor(holds)}, {}).to_bytes())
    holds = Artifact.from_bytes(path.read_bytes()).tensors["holds"]
    return [fact for fact, known in zip(facts, holds, strict=True) if known]


def prompts(base: Revision, args: argparse.Namespace) -> tuple[list[Fact], list[tuple[Kind, int, Query]]]:
    """The facts to edit, and each prompt with the number of the fact in whose checkpoint it is asked."""
    count, rng = args.records, random.Random(0)
    edited, unedited, later = drawn_facts(records.counterfact(args.data)[args.start :], count)
    unedited, later, targets = [*unedited, *later[:count]], later[count:], {fact.target for fact in edited}
    rows = list[tuple[Kind, int, Query]]()
    for number, fact in enumerate(edited):
        wordings = (f for f in rng.sample(later, 50) if f.previous not in {fact.previous, fact.target})
        asked = [f.prompt.replace(f.subject or "", fact.subject or "") for f in wordings][:2]
        rows += [(Kind.PROMPT, number, query_of(fact.prompt, fact))]
        rows += [(Kind.PARAPHRASE, number, query_of(text, fact)) for text in fact.paraphrases]
        rows += [(Kind.SAME_SUBJECT, number, query_of(text, fact)) for text in asked]
        rows += [(Kind.NEIGHBOR, number, Query(prompt=text)) for text in fact.neighbors[:2]]
    alike = [fact for fact in later if fact.previous in targets][: 2 * count]
    others = {
        Kind.UNEDITED: [query_of(fact.prompt, fact) for fact in unedited],
        Kind.UNEDITED_PARAPHRASE: [query_of(fact.paraphrases[0], fact) for fact in unedited],
        Kind.KNOWN: [query_of(fact.prompt, fact) for fact in _known(base, args)[: 3 * count]],
        Kind.SAME_OBJECT: [query_of(fact.paraphrases[0], fact) for fact in alike],
        Kind.CONTROL: control_queries(base)[: 12 * count],
    }
    rows += [(kind, row % count, query) for kind, own in others.items() for row, query in enumerate(own)]

    def mentions(text: str) -> bool:
        return any(s.lower() in text.lower() and has_phrase(text, s) for f in edited if (s := f.subject))

    return edited, [r for r in rows if not (Kind.UNEDITED <= r[0] < Kind.CONTROL and mentions(r[2].prompt))]


def trial(base: Revision, method: str, args: argparse.Namespace, *, endpoint: bool = False) -> Trial:
    """`method` may be `none`."""
    name = f"audit-{method}-{args.start}-{args.records}{'-endpoint' * endpoint}.safetensors"
    path = args.cache / base.lm.fingerprint / name
    if not path.exists():
        made = _make(base, method, args, endpoint=endpoint)
        flags = dict(zip(Trial._fields[1:], made[1:], strict=True))
        path.write_bytes(Artifact(made.seen.columns() | flags, {}).to_bytes())
    stored = Artifact.from_bytes(path.read_bytes())
    return Trial(Observations.stored_in(stored), *(stored.tensors[name] for name in Trial._fields[1:]))


def _make(base: Revision, method: str, args: argparse.Namespace, *, endpoint: bool) -> Trial:
    facts, rows = prompts(base, args)
    folder = args.cache / base.lm.fingerprint / f"edits-{method}-counterfact-{args.start}-{args.records}"
    parts, flags = list[Observations](), list[tuple[int, bool, bool, bool]]()
    for patch, written in kept_edits(base, method, facts, BATCH.get(method, 0), folder, args.data):
        edited, own = base.drafting(patch), [row for row in rows if row[1] in written]
        queries = [query for _, _, query in own]
        parts.append(
            _from_endpoint(edited, base, queries) if endpoint else _from_weights(edited, base, queries)
        )
        answers = ask(edited.load(), route([facts[number] for number in written], None, None))
        drawn_out = gives_targets(
            edited, base, [(q, facts[n].target) for k, n, q in own if k <= Kind.PARAPHRASE]
        )
        others = [query for kind, _, query in own if kind == Kind.SAME_SUBJECT]
        stayed = map(list.__eq__, _first_words(edited, others), _first_words(base, others))
        flags += [
            (
                kind,
                answers[number - written.start].holds,
                kind <= Kind.PARAPHRASE and next(drawn_out),
                kind == Kind.SAME_SUBJECT and next(stayed),
            )
            for kind, number, _ in own
        ]
    kinds, *rest = torch.tensor(flags).T.contiguous()
    return Trial(Observations.join(parts), kinds.clone(), *(each.bool() for each in rest))


def _first_words(model: Revision, queries: Sequence[Query]) -> list[list[str]]:
    lm = model.load()
    rows = [lm.tokenizer.plain(query.prompt).tokens for query in queries]
    said = map(lm.tokenizer.text_after, rows, generate(lm, [Decoding(row, 4) for row in rows]))
    return [[word for word in words(text) if word not in GRAMMAR][:1] for text in said]


def _from_weights(edited: Revision, base: Revision, queries: Sequence[Query]) -> Observations:
    change = WeightChange(differences(edited, base), base, base.lm.device)
    baseline = mlp_baseline(base)
    seen = observe(edited.load(), queries, baseline, [base.lm.depth - 1], change)
    return with_measurements(seen, edited, base, queries, silent)


def _from_endpoint(edited: Revision, base: Revision, queries: Sequence[Query]) -> Observations:
    endpoint = FromEndpoint(base.lm, partial(replies, edited), ENDPOINT_TOP)
    return observe_remote(base.lm, endpoint, queries, ENDPOINT_TOP, base, silent)


def replies(model: Revision, wordings: Sequence[Wording], top: int, tokens: int) -> list[Reply]:
    """What an OpenAI-compatible server would send: text, and no token ids."""
    lm, tables = model.load(), [list[Tensor]() for _ in wordings]
    rows = [row_of(lm, wording) for wording in wordings]

    def pick(own: list[Tensor], step: int, logits: Tensor) -> int:
        own.append(torch.stack(logits.log_softmax(-1).topk(top)))
        return int(own[-1][1, 0])

    def spelled(row: list[int], table: Tensor) -> list[tuple[str, float]]:
        return [(lm.tokenizer.text_after(row, [int(token)]), chance) for chance, token in table.T.tolist()]

    tails = generate(
        lm, [Decoding(r, tokens, pick=partial(pick, own)) for r, own in zip(rows, tables, strict=True)]
    )
    return [
        Reply(
            lm.tokenizer.text_after(row, tail), spelled(row, own[0]), [spelled(row, step)[0] for step in own]
        )
        for row, tail, own in zip(rows, tails, tables, strict=True)
    ]
