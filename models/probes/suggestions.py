"""Wordings and prompts to protect that a writer suggests, as far as an edit may train on them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from factpatch.models.probes.templates import SLOT, noun_templates, relations, template_of
from factpatch.models.probes.wordings import nouns_in
from factpatch.models.specs.facts import Fact, Suggestions
from factpatch.models.specs.subjects import infer_subject
from factpatch.models.specs.text import has_phrase, words

MOST = 16
"""Of each kind, for one fact."""
_Key = tuple[str, ...]


def with_suggestions(facts: Sequence[Fact], suggested: Mapping[str, Suggestions]) -> list[Fact]:
    """`suggested` is by identity. What the request has already, or will check the edit, is dropped."""
    asked = (
        text
        for fact in facts
        for text in (fact.prompt, *fact.paraphrases, *fact.neighbors, *fact.wordings, *fact.protect)
    )
    taken, distinct = set(map(_key, asked)), {fact.identity: fact for fact in facts}

    def usable(fact: Fact, texts: Iterable[str]) -> list[str]:
        kept: list[str] = []
        for text in texts:
            if len(kept) < MOST and _key(text) not in taken and not _checks(fact, text):
                kept.append(text)
                taken.add(_key(text))
        return kept

    # All wordings come first, since a prompt to protect may well ask for another fact of the request.
    wordings = {
        identity: usable(fact, (t for t in suggested[identity].wordings if not _gives_away(fact, t)))
        for identity, fact in distinct.items()
    }
    protect = {identity: usable(fact, suggested[identity].protect) for identity, fact in distinct.items()}
    return [
        fact.model_copy(
            update={
                "wordings": [*fact.wordings, *wordings[fact.identity]],
                "protect": [*fact.protect, *protect[fact.identity]],
            }
        )
        for fact in facts
    ]


def _key(text: str) -> _Key:
    """Case and punctuation make no other prompt."""
    return tuple(words(text.replace(SLOT, "_")))


def _gives_away(fact: Fact, wording: str) -> bool:
    return has_phrase(wording, fact.target) and not has_phrase(fact.prompt, fact.target)


def _checks(fact: Fact, text: str) -> bool:
    """Whether the text is a checking template, filled in with the fact's subject."""
    subject = fact.subject or infer_subject(fact.prompt)
    nouns = nouns_in(template_of(fact.prompt, subject))
    own = [t for questions in (False, True) for t in noun_templates(nouns, "checking", questions=questions)]
    key, name = _key(text), _key(subject or "")
    places = [at for at in range(len(key)) if name and key[at : at + len(name)] == name]
    slotted = {(*key[:at], "_", *key[at + len(name) :]) for at in places}
    return bool(slotted & _shipped_checks() or slotted.intersection(map(_key, own)))


@cache
def _shipped_checks() -> frozenset[_Key]:
    return frozenset(
        _key(template)
        for relation in relations()
        for questions in (False, True)
        for template in relation.templates("checking", questions=questions)
    )
