"""Active facts that a new fact contradicts in other words."""

import re
from collections.abc import Sequence

from factpatch.models.probes.templates import QUESTION_WORDS, SLOT, cues
from factpatch.models.probes.wordings import nouns_in
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.text import find_phrase, has_phrase, identity_of, is_passage, words
from factpatch.models.topics import Topic, topics_of


def contradicted(parent: Revision, facts: Sequence[WrittenFact]) -> dict[WrittenFact, int]:
    """Each with the index of the first new fact that has its subject and relation, and another target."""
    repeated = {fact.identity for fact in facts}
    by_subject: dict[str, list[WrittenFact]] = {}
    for earlier in parent.facts:
        if earlier.subject and earlier.identity not in repeated:
            by_subject.setdefault(identity_of(earlier.subject), []).append(earlier)
    pairs = [
        (earlier, index)
        for index, fact in enumerate(facts)
        for earlier in by_subject.get(identity_of(fact.subject or ""), ())
        if _disagree(earlier.target, fact.target)
    ]
    if not pairs:
        return {}
    involved = list(dict.fromkeys(fact for earlier, index in pairs for fact in (earlier, facts[index])))
    topics = dict(zip(involved, topics_of(parent, involved), strict=True))
    found: dict[WrittenFact, int] = {}
    for earlier, index in pairs:
        fact = facts[index]
        if _ask_the_same(topics[earlier], topics[fact]) and _conditions(earlier) == _conditions(fact):
            found.setdefault(earlier, index)
    return found


def _disagree(first: str, second: str) -> bool:
    """Two passages may say the same in other words, and "Rome, Italy" agrees with "Rome"."""
    return not any(
        is_passage(one) or has_phrase(one, other) for one, other in ((first, second), (second, first))
    )


def _ask_the_same(first: Topic, second: Topic) -> bool:
    if _keywords(first.template) & _keywords(second.template):
        return True
    if first.relation is None or first.relation is not second.relation:
        return False
    # "monthly price" and "yearly price" are one relation, narrowed in two ways.
    own, other = (cues(" ".join(nouns_in(t.template))) - first.relation.vocabulary for t in (first, second))
    return own == other


def _keywords(template: str) -> set[frozenset[str]]:
    """What it asks for, by all its telling words, and by its noun alone."""
    return {cues(text) for text in (template, *nouns_in(template)) if cues(text) - QUESTION_WORDS}


def _conditions(fact: WrittenFact) -> set[str]:
    """The prompt's numbers and other names: a price "in Europe" or "in 2020" is a fact of its own."""
    start, stop = find_phrase(fact.prompt, fact.subject or "") or (0, 0)
    rest = fact.prompt[:start] + SLOT + fact.prompt[stop:]
    later = re.findall(r"(?<=[^.?!] )\w+", rest)
    named = (word for word in later if word[0].isdigit() or (word.istitle() and len(word) > 1))
    return set(words(" ".join(named)))
