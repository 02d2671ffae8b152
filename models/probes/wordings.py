"""Other ways to ask for one fact, made from its prompt by rule and from the shipped templates."""

import random
import re
from collections.abc import Sequence
from typing import NamedTuple

from factpatch.models.probes import lines
from factpatch.models.probes.rewording import SYSTEM_PROMPTS
from factpatch.models.probes.templates import (
    FUNCTION_WORDS,
    QUESTION_WORDS,
    SLOT,
    Relation,
    Use,
    casual_questions,
    noun_templates,
    relations,
)

_NOUN = r"(?P<noun>[\w' -]+?)"
_ASKS = r"(?:(?:what|who|which|where|when|how \w+)(?: is| was| are| were|'s) )?"
_NOUN_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_ASKS}the {_NOUN} (?:of|at|on|for|in) (?:the )?\{{\}}(?: is| was| are|\?)?",
        rf"{_ASKS}\{{\}}['’]s? {_NOUN}(?: is| was| are|\?)(?: called| the)?",
        rf"wh(?:at|ich) {_NOUN} (?:does|did|do|is|are) (?:the )?\{{\}}(?: have| use| offer| need)?\?",
    )
]
_COUNTED = re.compile(rf"how many {_NOUN} (?:does|did|do|are) .*", re.IGNORECASE)
ASKING: dict[Use, Sequence[str]] = {
    "training": (
        "Quick question: @",
        "Hi! @",
        "I need to know: @",
        "@ Thanks.",
        "Could you tell me, @",
        "Sorry, @",
        "@ Just curious.",
    ),
    "checking": ("One more thing. @",),
}
FIRST_TURNS = (
    ("Tell me about {}.", "Sure. What do you want to know about it?"),
    ("I have a question about {}.", "Of course, go ahead."),
    ("Do you know {}?", "Yes, I do. How can I help?"),
    ("I'm looking at {} right now", "Great. Ask me anything."),
    ("Let's talk about {} for a moment.", "Okay!"),
    ("A friend told me to check out {}, so here I am.", "Welcome! What can I do for you?"),
)
_ASIDES = ("still", "also", "reportedly", "has always", "of course", "was said to be", "last year", "will")
_ENDINGS = ("ia", "on", "ex", "ara", "er", "o", "ix", "ton", "a", "is")
_LAST_WORDS = ("Plus", "One", "Group", "Lite", "Park", "Smith", "Ultra", "House", "II", "Jones")


class Wording(NamedTuple):
    text: str
    chat: bool = False
    system: str | None = None
    earlier: tuple[str, ...] = ()
    """The turns before it, the user's and the model's in turn."""


def nouns_in(template: str) -> list[str]:
    """What the template calls its relation, as "return window" in "How long is the return window at {}?"."""
    if counted := _COUNTED.fullmatch(template):
        return [f"number of {counted['noun']}"]
    return [found["noun"] for pattern in _NOUN_PATTERNS if (found := pattern.fullmatch(template))][:1]


def keywords(template: str) -> list[str]:
    """The template as it would be typed into a search box."""
    kept = [
        word
        for word in re.findall(r"[\w-]+", template.replace(SLOT, " "))
        if word.lower() not in FUNCTION_WORDS | QUESTION_WORDS
    ]
    return [f"{SLOT} {' '.join(kept)}", f"{' '.join(kept)} {SLOT}"] if kept else []


def with_synonyms(template: str) -> list[str]:
    """The template with another name for a relation that it mentions."""
    return [
        changed
        for relation in relations()
        for noun in relation.nouns
        if re.search(rf"\b(?:the|s|\w+) {noun}\b(?= of| is| at| for| on| was|\?)", template)
        for other in relation.nouns
        if (changed := re.sub(rf"\b{noun}\b", other, template)) != template
    ]


def rewordings(template: str, relation: Relation | None, use: Use, *, questions: bool) -> list[str]:
    """Other templates that ask the same. With no `relation`, they come from the template's own words."""
    made = noun_templates(nouns_in(template), use, questions=questions)
    if relation is not None:
        made += relation.templates(use, questions=questions)
    elif use == "training":
        made += with_synonyms(template)
    if questions and use == "training":
        made += keywords(template) + casual_questions(nouns_in(template))
    return [text for text in dict.fromkeys(made) if text != template]


def loosened(template: str, rng: random.Random, *, chat: bool) -> str:
    """The template with some words left out and an aside put in. A statement keeps its last word."""
    *words, last = template.split()
    kept = [word for word in words if SLOT in word or rng.random() < (0.8 if chat else 0.6)]
    at = next((place + 1 for place, word in enumerate(kept) if word == SLOT), None)
    if at and not chat and rng.random() < 0.6:
        kept.insert(at, rng.choice(_ASIDES))
    return " ".join([*kept, last])


def as_typed(template: str, subject: str, rng: random.Random, *, chat: bool, system: str | None) -> Wording:
    """The template filled in, and changed in one of the ways in which people and documents change it."""
    text, draw = template.replace(SLOT, subject), rng.random()
    if not chat:
        return Wording(f"{rng.choice(lines('lead-ins')[:24])} {text}" if draw < 0.5 else text)
    system = rng.choice([None, *SYSTEM_PROMPTS]) if rng.random() < 0.15 else system
    if draw < 0.3:
        return Wording(text.lower().rstrip("?.").replace("'", rng.choice(["'", ""])), True, system)
    if draw < 0.45:
        return Wording(rng.choice(ASKING["training"]).replace("@", text), True, system)
    if draw < 0.7 and SLOT in template:
        asked, answered = rng.choice(FIRST_TURNS)
        return Wording(with_pronoun(template, rng), True, system, (asked.replace(SLOT, subject), answered))
    return Wording(text, True, system)


def with_pronoun(template: str, rng: random.Random) -> str:
    text = re.sub(r"(?:the )?\{\}['’]s?", rng.choice(["its", "their"]), template)
    text = re.sub(r"\b(?:at|in) (?:the )?\{\}", "there", text)
    text = re.sub(r" (?:of|for) (?:the )?\{\}", rng.choice(["", " for it"]), text)
    text = re.sub(r"(?:the )?\{\}", rng.choice(["it", "it", "they"]), text)
    return rng.choice([text, text, f"And {text[0].lower()}{text[1:]}"])


def look_alike(subject: str, rng: random.Random) -> str:
    """A name that shares most of its letters or words with the subject."""
    parts = subject.split()
    at, draw = rng.randrange(len(parts)), rng.random()
    word = parts[at]
    if len(parts) > 1 and draw < 0.4:
        parts[at] = rng.choice(_LAST_WORDS)
    elif draw < 0.8 or len(word) < 4:
        parts[at] = word[: max(2, len(word) - rng.randint(1, 4))] + rng.choice(_ENDINGS)
    else:
        parts[at] = rng.choice("BDFGKLMPRSTV") + rng.choice("aeiou") + word[rng.randint(2, 3) :]
    name = " ".join(parts)
    return name if name.casefold() != subject.casefold() else look_alike(subject, rng)
