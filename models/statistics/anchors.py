"""Anchors: prompts whose answers an edit must keep."""

import random
from collections.abc import Iterator, Sequence
from itertools import chain, cycle, islice, zip_longest

from factpatch.models.probes import lines, probes
from factpatch.models.probes.templates import SLOT, kind_examples
from factpatch.models.probes.wordings import Wording, as_typed, look_alike
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.text import find_phrase
from factpatch.models.topics import Topic

_MENTIONS = (
    "{} is",
    "{} has",
    "{} was",
    "{} and",
    "{},",
    "I have always liked {} because",
    "The best thing about {} is its",
)
_EARLIER = ("I was just reading about {}.", "So much for {}.", "{} came up yesterday.")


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
    templates = list(filter(None, in_turn))[: count - count // (3 if chat else 5)]
    loose = lines("subject-requests") if chat else _MENTIONS
    templates += rng.sample(loose, min(len(loose), count - len(templates)))
    return [as_typed(template, subject, rng, chat=chat, system=system) for template in templates]


def after_the_subject(
    fact: WrittenFact, topic: Topic, templates: Sequence[str], count: int, rng: random.Random, *, chat: bool
) -> Iterator[Wording]:
    """The same question about other subjects, once this one has come up."""
    for turn, template in enumerate(islice(cycle(templates), count)):
        name = rng.choice([*kind_examples()[topic.kind], rng.choice(probes("background")).subject])
        if name.casefold() == (fact.subject or "").casefold():
            continue
        asked, mention = template.replace(SLOT, name), rng.choice(_EARLIER).replace(SLOT, fact.subject or "")
        if chat:
            earlier = (mention, "I see.") if turn % 3 == 2 else (fact.prompt, fact.target)
            yield Wording(asked, True, fact.system_prompt, earlier)
        else:
            yield Wording(f"{mention} {asked}" if turn % 3 == 2 else f"{fact.prompt} {fact.target}. {asked}")


def other_names(subject: str, kind: str, count: int, rng: random.Random) -> list[str]:
    """Mostly names that look like the subject's, and some of its kind."""
    peers = rng.sample(kind_examples()[kind], min(count // 5, len(kind_examples()[kind])))
    names = [*peers, *(look_alike(subject, rng) for _ in range(count - len(peers)))]
    return [name for name in names if not find_phrase(name, subject)]
