"""What a fact is about: which shipped relation its prompt asks for, and which others its subject has.

Words decide where they can. Elsewhere the model does: its hidden states for two prompts are close if they
ask the same, and for two names if they are of one kind.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.forms import in_chat
from factpatch.models.lm.tree import Tree
from factpatch.models.probes.templates import (
    SLOT,
    Relation,
    candidates,
    kind_examples,
    relations,
    resembling,
    template_of,
)
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import WrittenFact

# Shares of the depth at which a name's kind, and what a prompt asks for, are clearest.
_KIND_DEPTH, _RELATION_DEPTH = 0.5, 0.75
# With a name that the model does not know, a prompt's state shows its relation alone.
_STRANGER = "Norlan"
# From this cosine on, a statement is taken to ask for a relation whose words it lacks. With the words, half
# will do. Questions look alike as soon as their answers are of one type, so they need more.
_SAME, _SAME_IN_CHAT = 0.5, 0.8
# What shared words and a subject of the right kind add to the cosine, in the choice among relations.
_FOR_WORDS, _FOR_KIND = 0.5, 0.2
# A relation whose templates share this much with the prompt may ask the same thing, so it is no other fact.
_ALIKE = 0.35
_MOST_REMEMBERED = 4096


class Topic(NamedTuple):
    template: str
    relation: Relation | None
    """None where no shipped relation seems to be the prompt's."""
    kind: str
    others: list[Relation]
    """What else can be asked about the subject."""
    alike: frozenset[str]
    """The names of the relations that may ask the same as the prompt, its own among them."""

    @staticmethod
    def of(template: str, relation: Relation | None, kind: str, alike: Collection[str]) -> "Topic":
        alike = frozenset([*alike, *([relation.name] if relation else [])])
        others = [other for other in relations() if kind in other.kinds and other.name not in alike]
        return Topic(template, relation, kind, others, alike)


def topics_of(revision: Revision, facts: Sequence[WrittenFact]) -> list[Topic]:
    """It leaves the revision loaded."""
    templates = [template_of(fact.prompt, fact.subject) for fact in facts]
    kinds = kinds_of(revision, [fact.subject or fact.prompt for fact in facts])
    found = []
    for fact, template, ranked in zip(facts, templates, kinds, strict=True):
        relation = _relation(revision, template, ranked[0], chat=in_chat(revision.lm, fact))
        kind = next(kind for kind in ranked if relation is None or kind in relation.kinds)
        alike = [other.name for other, share in resembling(template).items() if share >= _ALIKE]
        found.append(Topic.of(template, relation, kind, alike))
    revision.load()
    return found


def _relation(revision: Revision, template: str, kind: str, *, chat: bool) -> Relation | None:
    if SLOT not in template:
        return None
    by_words = candidates(template)
    if len(by_words) == 1 and kind in by_words[0].kinds:
        return by_words[0]
    pool = [relation for relation in relations() if kind in relation.kinds or relation in by_words]
    groups = [[template], *(relation.own_templates("training", questions=chat) for relation in pool)]
    texts = [text.replace(SLOT, _STRANGER) for group in groups for text in group]
    tokenizer = revision.lm.tokenizer
    rows = [
        (tokenizer.question(text) if chat else tokenizer.plain(f"Then again, {text}")).tokens
        for text in texts
    ]
    cosines = dict(
        zip(pool, _cosines(_states(revision, rows, _RELATION_DEPTH), groups)[0].tolist(), strict=True)
    )

    def merit(relation: Relation) -> float:
        shared = resembling(template).get(relation, 0)
        return float(cosines[relation] + _FOR_WORDS * shared + _FOR_KIND * (kind in relation.kinds))

    least = _SAME_IN_CHAT if chat else _SAME
    return max(
        (r for r in pool if cosines[r] >= (least / 2 if r in by_words else least)), key=merit, default=None
    )


def kinds_of(revision: Revision, subjects: Sequence[str]) -> list[list[str]]:
    """For each subject every kind, the nearest first."""
    examples = kind_examples()
    groups = [subjects, *examples.values()]
    rows = [revision.lm.tokenizer.plain(f"Then there is {name}").tokens for group in groups for name in group]
    order = _cosines(_states(revision, rows, _KIND_DEPTH), groups).argsort(1, descending=True)
    return [[list(examples)[index] for index in row] for row in order.tolist()]


def _cosines(states: Tensor, groups: Sequence[Sequence[str]]) -> Tensor:
    """Between each member of the first group and the centre of each other group."""
    known = states[len(groups[0]) :]
    standard = F.normalize((states - known.mean(0)) / (known.std(0) + 1e-6))
    asked, *parts = standard.split([len(group) for group in groups])
    cosines: Tensor = asked @ F.normalize(torch.stack([part.mean(0) for part in parts])).T
    return cosines


@torch.no_grad()
def _states(revision: Revision, rows: Sequence[list[int]], depth: float) -> Tensor:
    """The base's hidden state at the end of each row. No edit changes what a subject is taken for."""
    lm = revision.lm
    known: dict[tuple[int, ...], Tensor] = lm.memo.setdefault(("states", depth), {})
    if len(known) > _MOST_REMEMBERED:
        known.clear()
    keys = [tuple(row[-lm.context :]) for row in rows]

    def work(batch: list[tuple[int, ...]]) -> Sequence[Tensor]:
        tree = Tree(batch)
        forward = revision.base().load().forward(tree)
        hidden = forward.run(stop=max(1, round(depth * lm.depth)))
        return hidden[forward.at(path[-1] for path in tree.paths)].float().cpu().unbind()

    fresh = [key for key in dict.fromkeys(keys) if key not in known]
    known.update(zip(fresh, in_batches(fresh, work, size=len, budget=lm.budget()), strict=True))
    return torch.stack([known[key] for key in keys])
