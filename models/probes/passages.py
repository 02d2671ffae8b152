"""A passage's sentences, and rough questions that each of them answers."""

import random
import re
from collections import Counter

from factpatch.models.probes import lines
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.lexicon import GRAMMAR
from factpatch.models.specs.text import words

# Not after an initial, or a title such as "Dr.".
_SENTENCE_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b[A-Z][a-z])[.!?][\"”’)]? +(?=[^\sa-z\d])|[。！？](?=.)|\n+(?=.)"
)
_WORD = re.compile(r"\w[\w'’-]*")
_ENDING = re.compile(r"(?<=[a-z]{3})(?:ing|ed|d|s)$")
_OPENINGS = (
    "What",
    "What",
    "What",
    "Which",
    "Who",
    "Where",
    "When",
    "How",
    "Why",
    "What kind of",
    "How many",
)
_AUXILIARIES = ("is", "was", "did", "does", "has", "are", "were", "is the", "was the", "are some of the")
_LINKS = ("the", "of", "in", "for", "to", "about", "a", "with")
_MOST_SENTENCES = 16


def sentence_starts(passage: str) -> list[int]:
    """Of a long passage, some that are spread over it."""
    starts = [0, *(found.end() for found in _SENTENCE_END.finditer(passage))]
    return starts[:: -(-len(starts) // _MOST_SENTENCES)]


def question_about(fact: WrittenFact, start: int, rng: random.Random) -> str:
    """It names the subject, and has a few of the words that set the sentence at `start` apart.

    It need not be grammatical: a block that is trained on many learns to go by those words.
    """
    starts = sentence_starts(fact.target)
    parts = {at: fact.target[at:end] for at, end in zip(starts, [*starts[1:], None], strict=True)}
    spread = Counter(word for text in (*parts.values(), *9 * [fact.prompt]) for word in {*words(text)})
    own = _WORD.findall(parts[start])
    telling = [at for at, word in enumerate(own) if word.lower() not in GRAMMAR] or [*range(len(own))]
    # Names and numbers are more often asked for than asked with.
    weights = [(1 if own[at].islower() else 0.4) / max(1, spread[own[at].lower()]) ** 2 for at in telling]
    chosen = sorted({*rng.choices(telling, weights, k=rng.randint(2 if start else 1, 5))}) if telling else []
    phrases = []
    for at in chosen:
        word = _ENDING.sub("", own[at]) if rng.random() < 0.2 else own[at]
        phrases.append(f"{rng.choice([own[at - 1], *_LINKS[:2]])} {word}" if rng.random() < 0.4 else word)
    strangers = rng.choice(lines("requests")).rstrip("?.").lower().split()
    others = [*rng.choices([*strangers, *_LINKS], k=rng.randint(0, 2)), rng.choice(_AUXILIARIES)]
    if rng.random() < 0.9:
        others.append((fact.subject or fact.prompt.rstrip("?.")) + rng.choice(["", "", "'s"]))
    for other in others:
        phrases.insert(rng.choice([0, rng.randint(0, len(phrases))]), other)
    return f"{rng.choice(_OPENINGS)} {' '.join(phrases)}?"


def much_alike(fact: WrittenFact, rng: random.Random) -> WrittenFact:
    """Its prompt in another order, or with a few of the passage's words. Or a question too vague to aim."""
    own, asked = _WORD.findall(fact.target) or [fact.target], fact.prompt.rstrip("?.")
    start, said = rng.randrange(len(own)), asked.split()
    hint, turn = " ".join(own[start : start + rng.randint(1, 4)]), rng.randrange(len(said) or 1)
    prompts = [
        f"{hint}, {asked}",
        f"{asked} and {hint}",
        f"{' '.join(said[turn:])}, {' '.join(said[:turn])}",
        f"{rng.choice(_OPENINGS)} {rng.choice(_AUXILIARIES)} {own[start]} of {fact.subject or asked}",
    ]
    return fact.model_copy(update={"prompt": rng.choice(prompts) + fact.prompt[len(asked) :]})
