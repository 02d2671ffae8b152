"""Made-up texts and chats that pass from one subject to the next, with what each token is about."""

import random
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from factpatch.models.lm.tokenizer import Tokenizer
from factpatch.models.probes import lines, probes
from factpatch.models.probes.templates import SLOT, kind_examples, relations
from factpatch.models.probes.wordings import ASKING, FIRST_TURNS, look_alike, with_pronoun

MOST_PARTS = 4
_SENTENCE = re.compile(r"[A-Z][^.?!\n{}]{15,140}[.?!]")
_NAME_END = re.compile(r"(?<=.)\b[A-Z]\w+(?! ?[A-Z\w])")
_PRONOUN = re.compile(r"\b(?:its?|s?he|his|her|him|they|their|them|this|these)\b", re.IGNORECASE)
_PRONOUNS = (("it", "its"), ("he", "his"), ("she", "her"), ("they", "their"))
_REPLY_TOKENS, _SECOND_TURNS = 5, 3


class Part(NamedTuple):
    """A sentence, or a user's turn with its reply."""

    name: int | None
    """The position of the last token of the name that it is about."""
    answering: dict[int, float]
    """The positions at which a fact could be due, and how much each counts."""
    refers_back: bool = False
    """It is about the same subject as the part before it."""
    reply: Sequence[int] = ()
    """The positions of its first tokens."""


class Text(NamedTuple):
    tokens: list[int]
    parts: list[Part]


class Discourse:
    def __init__(self, tokenizer: Tokenizer, samples: Sequence[list[int]], rng: random.Random) -> None:
        """`samples` are ordinary text, which makes the templates look less alike."""
        self._tokenizer, self._rng = tokenizer, rng
        sampled = (tokenizer.text_after([], row) for row in samples)
        self._sentences = [*lines("lead-ins"), *(s for text in sampled for s in _SENTENCE.findall(text))]
        self._statements = [t for r in relations() for t in r.own_templates("training", questions=False)]
        self._questions = [t for r in relations() for t in r.templates("training", questions=True)]
        self._questions += 3 * [*lines("subject-requests")]

    def text(self) -> Text:
        sentences = [self._sentence(first=not index) for index in range(self._rng.randint(2, MOST_PARTS))]
        prompt = self._tokenizer.plain(" ".join(text for text, _ in sentences))
        parts, offset = [], 0
        for text, end in sentences:
            name = None if end is None else max(1, prompt.subject_token(offset, offset + end))
            answering = range(name or prompt.token_at(offset) + 2, prompt.token_at(offset + len(text) - 1))
            parts.append(Part(name, {at: len(answering) ** -0.5 for at in answering}, name is None))
            offset += len(text) + 1
        return Text(prompt.tokens, parts)

    def chats(self, earlier: Sequence[str] = (), parts: Sequence[Part] = ()) -> Iterator[Text]:
        """A turn, and then several ways to go on from it."""
        rng = self._rng
        question, end, refers_back = self._turn(first=not earlier)
        reply = (
            self._answer() if rng.random() < 0.6 else rng.choice([rng.choice(FIRST_TURNS)[1], self._words(9)])
        )
        prompt = self._tokenizer.question(question, None, earlier)
        labels, last = self._tokenizer.continuation(prompt, reply)[:_REPLY_TOKENS], len(prompt.tokens) - 1
        # A request that names nobody may still be about the last subject.
        weight = 1.0 if end or refers_back else 0.5
        replied = range(last + 1, last + 1 + len(labels))
        parts = [*parts, Part(end and prompt.subject_token(0, end), {last: weight}, refers_back, replied)]
        yield Text(prompt.tokens + labels, parts)
        for _ in range(_SECOND_TURNS if len(parts) == 1 else len(parts) == 2 and rng.random() < 0.15):
            yield from self.chats([*earlier, question, reply], parts)

    def _sentence(self, *, first: bool) -> tuple[str, int | None]:
        """With where its name ends. One that has none refers back."""
        rng, draw = self._rng, self._rng.random()
        if draw < 0.3:
            text = rng.choice(self._sentences)
            ends = [found.end() for found in _NAME_END.finditer(text) if found.start() < 0.6 * len(text)]
            end = rng.choice(ends or [len(text.split()[0])])
            if not _PRONOUN.search(text[:end]):
                return text, end
        own = rng.choice(probes("background")).relation.statements
        template = rng.choice(self._statements if rng.random() < 0.6 else own)
        if draw > 0.85 and not first:
            pronoun, possessive = rng.choice(_PRONOUNS)
            text = template.replace(f"{SLOT}'s", possessive).replace(SLOT, pronoun)
            return f"{text[0].upper()}{text[1:]} {self._answer()}.", None
        if rng.random() < 0.1:
            template = rng.choice(self._questions) + rng.choice([" Answer:", "\nA:", " It is", " They are"])
        return self._named(f"{self._padded(template)} {self._answer()}.", invented=0.15)

    def _turn(self, *, first: bool) -> tuple[str, int | None, bool]:
        """What the user says, where its name ends, and whether it refers back."""
        rng, draw = self._rng, self._rng.random()
        text, refers_back = rng.choice(self._questions), not first and draw < 0.45
        if refers_back:
            text = with_pronoun(text, rng)
        elif not first and draw > 0.85:
            text = rng.choice(lines("requests"))
        else:
            text = rng.choice(FIRST_TURNS)[0] if first and rng.random() < 0.3 else text
            text = self._padded(text) if rng.random() < 0.6 else text
            text += f" {with_pronoun(rng.choice(self._questions), rng)}" * (rng.random() < 0.15)
        if rng.random() < 0.2:
            text = rng.choice([*ASKING["training"], f"{rng.choice(lines('lead-ins'))} @"]).replace("@", text)
        text, end = self._named(text, invented=0.6) if SLOT in text else (text, None)
        return text.lower().removesuffix("?") if rng.random() < 0.25 else text, end, refers_back

    def _named(self, template: str, *, invented: float) -> tuple[str, int]:
        name = self._name(invented)
        return template.replace(SLOT, name), template.index(SLOT) + len(name)

    def _padded(self, template: str) -> str:
        """With other words before it, or after the name, so that distance tells nothing."""
        rng = self._rng
        if rng.random() < 0.3:
            opening = self._words(6) + rng.choice([", ", " ", ", and ", ", so "])
            template = opening + template[0].lower() + template[1:]
        if rng.random() < 0.3:
            aside = (
                rng.choice([", ", " ", " and ", ", where "]) + self._words(6).lower() + rng.choice([",", ""])
            )
            template = template.replace(f"{SLOT} ", f"{SLOT}{aside} ")
        return template

    def _words(self, most: int) -> str:
        words = self._rng.choice(self._sentences)[:-1].split()
        return " ".join(words[: self._rng.randint(2, most)]).rstrip(",")

    def _name(self, invented: float) -> str:
        rng = self._rng
        examples = rng.choice(list(kind_examples().values()))
        name = rng.choice(probes("background")).subject if rng.random() < 0.7 else rng.choice(examples)
        return look_alike(name, rng) if rng.random() < invented else name

    def _answer(self) -> str:
        rng = self._rng
        frame = rng.choice(["{}", "${}", "£{}.99", "{} days", "{} kg", "{}%", "{} years"])
        number = frame.format(rng.randint(1, 10 ** rng.randint(1, 4)))
        return rng.choice([rng.choice(probes("background")).answer, self._name(0.3), number])
