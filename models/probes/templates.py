"""The shipped ways to ask about a subject, and which of their relations a prompt seems to ask for.

A template has `{}` where the subject goes. Templates are for `training` or for `checking`, never for both.
"""

import math
import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib.resources import files
from typing import Literal

from factpatch.models.specs.text import find_phrase, words

Use = Literal["training", "checking"]
SLOT = "{}"
_NOUN_STATEMENTS: dict[Use, Sequence[str]] = {
    "training": ("The @ of {} is", "{}'s @ is", "{} and its @,", "The @ of {},", "{}, whose @ is"),
    "checking": ("{}'s @, namely",),
}
_NOUN_QUESTIONS: dict[Use, Sequence[str]] = {
    "training": ("What is the @ of {}?", "What's {}'s @?", "Tell me the @ for {}.", "{} @", "@ of {}"),
    "checking": ("For {}, what would the @ be?",),
}
_CASUAL_QUESTIONS = (
    "Does {} have a @?",
    "I need the @ for {}.",
    "Which @ does {} have?",
    "Can you find out {}'s @?",
    "Any idea about the @ at {}?",
    "{} @ info",
    "what @ for {}",
    "What @ should I expect with {}?",
    "How about the @ with {}?",
)
FUNCTION_WORDS = frozenset(
    words(
        "a about actually all also an and any are as at be been by called can could current currently did "
        "do does everybody everyone exact exactly for from get had has have her his i in into is it its "
        "know known main major me mostly my name now of official on one our please really remind s should "
        "someone tell that the their there they this to today up us usually was we were what which whom "
        "whose will with would you your "
    )
)
# They say what sort of answer is wanted, and little about the relation.
QUESTION_WORDS = frozenset(("who", "where", "when", "how", "much", "many", "long"))
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|s)$")
_OPENING_CLAUSE = re.compile(r"^[^{]*[,.:] +(?=[^,]*\{\})")
# The share of a prompt's cues, by rarity, that a relation must know: "shipping cost" is not the price.
_COVERED = 0.8


@dataclass(frozen=True, eq=False)
class Relation:
    name: str
    kinds: Sequence[str]
    nouns: Sequence[str]
    statements: Sequence[str]
    questions: Sequence[str]
    casual: Sequence[str] = ()

    def own_templates(self, use: Use, *, questions: bool) -> list[str]:
        own = self.questions if questions else self.statements
        named = noun_templates(self.nouns[:1], use, questions=questions)[:1]
        return [*own[:-1], *named] if use == "training" else [*named, own[-1]]

    def templates(self, use: Use, *, questions: bool) -> list[str]:
        named = noun_templates(self.nouns, use, questions=questions)
        casual = self.casual if questions and use == "training" else ()
        return list(dict.fromkeys([*self.own_templates(use, questions=questions), *casual, *named]))

    @cached_property
    def cue_sets(self) -> list[frozenset[str]]:
        return [cues(text) for text in (*self.nouns, *self.statements, *self.questions)]

    @cached_property
    def vocabulary(self) -> frozenset[str]:
        return frozenset[str]().union(*self.cue_sets)


def noun_templates(nouns: Iterable[str], use: Use, *, questions: bool) -> list[str]:
    frames = (_NOUN_QUESTIONS if questions else _NOUN_STATEMENTS)[use]
    return [frame.replace("@", noun) for noun in nouns for frame in frames]


def casual_questions(nouns: Iterable[str]) -> list[str]:
    """For training only."""
    return [frame.replace("@", noun) for noun in nouns for frame in _CASUAL_QUESTIONS]


@cache
def relations() -> Sequence[Relation]:
    table = tomllib.loads((files(__package__) / "data/templates.toml").read_text("utf-8"))
    return [Relation(name, **row) for name, row in table.items()]


@cache
def kind_examples() -> dict[str, list[str]]:
    return tomllib.loads((files(__package__) / "data/kinds.toml").read_text("utf-8"))


def template_of(prompt: str, subject: str | None) -> str:
    """The prompt with a slot for its subject, and without a clause such as "As of May," that opens it."""
    span = find_phrase(prompt, subject or "")
    if span is None or SLOT in prompt:
        return prompt
    return _OPENING_CLAUSE.sub("", prompt[: span[0]] + SLOT + prompt[span[1] :])


def cues(template: str) -> frozenset[str]:
    """The stems of the words that say what is asked."""
    telling = (word for word in words(template) if word not in FUNCTION_WORDS)
    return frozenset(word if word in QUESTION_WORDS else _ENDING.sub("", word) for word in telling)


@cache
def _frequencies() -> Counter[str]:
    return Counter(cue for relation in relations() for cue in relation.vocabulary)


def _weight(some: Iterable[str]) -> float:
    return sum(math.log(len(relations()) / max(1, _frequencies()[cue])) for cue in some)


def overlap(first: frozenset[str], second: frozenset[str]) -> float:
    """From 0 to 1: the share of their cues, by rarity, that two templates have in common."""
    return _weight(first & second) / _weight(first | second) if first & second else 0.0


@lru_cache(maxsize=4096)
def resembling(template: str) -> dict[Relation, float]:
    """The relations that have a template like this one, the closest first."""
    asked = cues(template)
    scores = {r: max(overlap(asked, own) for own in r.cue_sets) for r in relations()}
    return {r: scores[r] for r in sorted(scores, key=lambda r: -scores[r]) if scores[r]}


def candidates(template: str) -> list[Relation]:
    """The relations that the template may ask for. "{} plays" has several, and an unknown relation none."""
    needed = cues(template) - QUESTION_WORDS
    covering = {
        relation: score
        for relation, score in resembling(template).items()
        if _weight(needed & relation.vocabulary) >= _COVERED * _weight(needed)
    }
    return [relation for relation, score in covering.items() if score >= 0.8 * max(covering.values())]
