"""Anchors: prompts whose answers an edit must keep."""

import random
from collections.abc import Iterator, Sequence
from itertools import chain, cycle, islice, zip_longest

from factpatch.models.probes import lines, probes
from factpatch.models.probes.templates import SLOT, kind_examples
from factpatch.models.probes.wordings import Wording, as_typed, look_alike
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.topics import Topic

_REQUESTS = (
    "What is {}?",
    "Tell me about {}.",
    "Would you recommend {}?",
    "What do people say about {}?",
    "Write a short poem about {}.",
    "Is {} right for me?",
    "What are some alternatives to {}?",
    "Compare {} with its rivals.",
)
_MENTIONS = (
    "{} is",
    "{} has",
    "{} was",
    "{} and",
    "{},",
    "I have always liked {} because",
    "The best thing about {} is its",
)


def about_the_subject(
    facts: Sequence[WrittenFact], topics: Sequence[Topic], count: int, rng: random.Random, *, chat: bool
) -> list[Wording]:
    """The subject's other facts, and mentions of it that ask for none. `facts` are all of one subject."""
    subject, system = facts[0].subject or "", facts[0].system_prompt
    others = [other for other in topics[0].others if all(other in topic.others for topic in topics)]
    by_relation = [
        other.own_templates("training", questions=chat) for other in rng.sample(others, len(others))
    ]
    in_turn = chain(*zip_longest(*(rng.sample(own, len(own)) for own in by_relation)))
    templates = list(filter(None, in_turn))[: count - count // 5]
    loose = _REQUESTS if chat else _MENTIONS
    templates += rng.sample(loose, min(len(loose), count - len(templates)))
    return [as_typed(template, subject, rng, chat=chat, system=system) for template in templates]


def about_others(
    fact: WrittenFact, topic: Topic, templates: Sequence[str], count: int, rng: random.Random, *, chat: bool
) -> Iterator[Wording]:
    """The same question about look-alike names and other subjects, some of them after the new fact."""
    assert fact.subject is not None
    for turn, template in enumerate(islice(cycle(templates), count)):
        peers = [*kind_examples()[topic.kind], rng.choice(probes("background")).subject]
        name = (
            look_alike(fact.subject, rng) if turn % 4 not in ((2,) if chat else (1, 3)) else rng.choice(peers)
        )
        if name.casefold() == fact.subject.casefold():
            continue
        if turn % 4 != (2 if chat else 1):
            yield as_typed(template, name, rng, chat=chat, system=fact.system_prompt)
        elif chat:
            yield Wording(template.replace(SLOT, name), True, fact.system_prompt, (fact.prompt, fact.target))
        else:
            yield Wording(f"{fact.prompt} {fact.target}. {template.replace(SLOT, name)}")


def ordinary_requests(count: int, rng: random.Random, system: str | None) -> list[Wording]:
    return [Wording(text, True, system) for text in rng.sample(lines("requests"), count)]
