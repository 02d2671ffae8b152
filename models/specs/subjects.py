"""A guess at what a prompt is about, for facts that come without a subject."""

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from factpatch.models.specs import lexicon as en
from factpatch.models.specs.text import find_phrase, is_unspaced

_QUOTED = re.compile(r'["“«]([^"”»]+)["”»]')
_WORD = re.compile(r"(?:\w\.){2,}|\w+(?:[-./+&]\w+|['’](?!s\b)\w+)*[+#]*|&")
_CODE = re.compile(r"[a-z][\w-]+\.[a-z]{2,}|[a-z]+-?\d\w*")
_POSSESSIVE = re.compile(r"['’]s?\b|['’] ")
_DOES = ("do", "does", "did")
_MOST_WORDS, _MOST_QUOTES = 400, 8
_LONGEST_PHRASE = 4
# In a longer sentence, too many phrases stand where a name might.
_LONGEST_SENTENCE = 14


class _Word(NamedTuple):
    text: str
    start: int
    end: int
    gap: str
    """What stands between it and the word before, without spaces."""
    sentence: int
    first: bool
    """It opens its sentence."""

    @property
    def lower(self) -> str:
        return self.text.lower()


class _Role(IntEnum):
    """What a name does in its sentence. The higher, the likelier it is the subject."""

    COMMON = 0
    """A date, a currency or a job's title."""
    ASIDE = 1
    """In an opening such as "According to the Financial Times,"."""
    ADJUNCT = 2
    """After a preposition, as in "run on Windows", or with a capital that may only open the sentence."""
    OBJECT = 3
    SUBJECT = 4


def infer_subject(prompt: str) -> str | None:
    """A quoted title, else the name with the most central role, else a phrase that stands where names do."""
    every = list(_words(prompt))
    words = every[-_MOST_WORDS:]
    ranked = [
        (role > _Role.ASIDE, words[at].sentence, role, _capitals(words[at:stop]), at, stop)
        for at, stop in _names(words)
        for role in [_role(words, at, stop, prompt)]
    ]
    named = [
        (likely, prompt[words[at].start : words[_with_its_noun(words, at, stop) - 1].end])
        for likely, *_, at, stop in sorted(ranked, reverse=True)
    ]
    quotes = list(_QUOTED.finditer(prompt))[::-1][:_MOST_QUOTES]
    outside = [text for likely, text in named if likely and not any(text in quote[0] for quote in quotes)]
    titles = [quote for quote in quotes if not (outside and _is_a_saying(quote))]
    guesses = [
        *(quote[1].strip(" ,.?!") for quote in titles),
        *(outside or (text for likely, text in named if likely)),
        *(prompt[words[at].start : words[stop - 1].end] for at, stop in _phrases(words, prompt)),
        *(text for _, text in named),
        *(word.text for word in every if word.text != word.lower and word.lower not in en.OPENERS),
    ]
    return next((guess for guess in guesses if find_phrase(prompt, guess)), None)


def _words(prompt: str) -> Iterator[_Word]:
    last: _Word | None = None
    for match in _WORD.finditer(prompt):
        if last and match[0] == "s" and prompt[last.end : match.start()] in ("'", "’"):
            continue
        between = prompt[last.end if last else 0 : match.start()]
        gap = "".join(between.split())
        # The stop of "J." or "Dr." ends no sentence.
        short = last and gap == "." and last.text.istitle() and (len(last.text) < 3 or last.text == "Mrs")
        stops = gap.strip("\"”'’)").endswith((".", "?", "!")) and (not short or match[0] == "The")
        ends = last is not None and (stops or "\n" in between)
        last = _Word(match[0], *match.span(), gap, (last.sentence if last else 0) + ends, ends or not last)
        yield last


def _at(words: Sequence[_Word], place: int) -> str:
    return words[place].lower if 0 <= place < len(words) else ""


def _capitals(words: Sequence[_Word]) -> int:
    return sum(word.text != word.lower or word.text[0].isdigit() for word in words)


def _is_a_saying(quote: re.Match[str]) -> bool:
    before = _WORD.findall(quote.string[: quote.start()].lower())[-1:]
    return not en.SAYINGS.isdisjoint(before) or (
        quote[1].islower() and en.WORKS.isdisjoint(_WORD.findall(quote.string))
    )


def _is_common(words: Sequence[_Word]) -> bool:
    texts = [word.lower for word in words]
    if texts[-1].removesuffix("s") in ("dollar", "pound"):
        return len(texts) <= 2
    return all(
        text[0].isdigit() or not en.COMMON.isdisjoint({text, text.removesuffix("s")}) for text in texts
    )


def _runs(words: Sequence[_Word]) -> Iterator[tuple[int, int]]:
    """Words with capitals that follow each other, and the numbers after them."""

    def is_name(place: int) -> bool:
        word = words[place]
        addresses = _at(words, place + 1) in ("me", "us") and words[place + 1].text.islower()
        opens = word.first and (word.lower in en.OPENERS or addresses)
        return (word.text != word.lower and not opens and word.text != "I") or bool(
            _CODE.fullmatch(word.text)
        )

    at = 0
    while at < len(words):
        stop = at + 1
        if is_name(at):
            while (
                stop < len(words)
                and not words[stop].first
                and (is_name(stop) or words[stop].text[0].isdigit())
            ):
                owned = words[stop].gap in ("'s", "’s") and not _is_common(words[stop : stop + 1])
                if not (owned or words[stop].gap in ("", ".", ":")):
                    break
                stop += 1
            yield at, stop
        at = stop


def _names(words: Sequence[_Word]) -> list[tuple[int, int]]:
    """Runs, and those that small words join, as in "Bank of the West"."""
    of_a_work = any(word.text in en.WORKS for word in words)
    names: list[tuple[int, int]] = []
    for at, stop in _runs(words):
        if names:
            start, edge = names[-1]
            between = {word.text for word in words[edge:at]}
            # Before the verb, a name ends only where the verb begins.
            leads = _before(words, start) in ("", *en.AUXILIARIES) and _is_verb(words, stop)
            owns = stop < len(words) and words[stop].gap in ("'s", "’s")
            joiners = en.JOINERS | en.TITLE_JOINERS if of_a_work or leads or owns else en.JOINERS
            common = _is_common(words[start:edge]) or (_is_common(words[at:stop]) and between != {"of"})
            unbroken = not any(word.gap for word in words[edge : at + 1])
            if (
                between
                and between <= joiners
                and unbroken
                and not common
                and not _is_a_noun(words, start, edge)
            ):
                names[-1] = start, stop
                continue
        names.append((at, stop))
    return names


def _before(words: Sequence[_Word], at: int) -> str:
    """The word that leads to a name, apart from "the". There is none at the start of a clause."""
    at -= _at(words, at - 1) == "the" and not words[at].gap
    return "" if words[at].first or words[at].gap.endswith((",", ";", ":")) else _at(words, at - 1)


def _is_verb(words: Sequence[_Word], place: int) -> bool:
    text = words[place].text if place < len(words) and not words[place].first else ""
    return text in en.AUXILIARIES | en.VERBS or (
        text.islower() and text.endswith("ed") and text[-3:] != "eed"
    )


def _is_a_noun(words: Sequence[_Word], at: int, stop: int) -> bool:
    """As "Returns" in "Returns at Harnwick are"."""
    lone = words[at].first and stop == at + 1 and words[at].text.endswith(("s", "ing", "y"))
    return lone and _at(words, stop) in ("at", "for", "from", "on", "to", "with")


def _is_aside(words: Sequence[_Word], at: int, stop: int) -> bool:
    clause = [word for word in words if word.sentence == words[at].sentence]
    comma = next((word for word in clause[1:] if word.gap.endswith(",") and not word.text.isdigit()), None)
    if comma is None or comma.start <= words[at].start:
        return False
    opening = clause[0].lower
    interjects = words[at].first and stop == at + 1 and (opening.endswith("ly") or opening in en.GRAMMAR)
    return interjects or opening in en.PREPOSITIONS | {"if", "when", "while"}


def _role(words: Sequence[_Word], at: int, stop: int, prompt: str) -> _Role:
    before = _before(words, at)
    if _is_common(words[at:stop]):
        return _Role.COMMON
    if _is_aside(words, at, stop):
        # "In Norvane, the price is" has nothing else to be about, unlike "In 2024," or "According to Dana,".
        cites = before == "to" or _at(words, at - 1) == "the" or words[at].first
        rivals = any(not word.text.islower() and word.text.isalpha() for word in words[stop:])
        return _Role.ASIDE if cites or rivals else _Role.ADJUNCT
    if before in en.PREPOSITIONS - {"of", "for", "at", "about"}:
        return _Role.ADJUNCT
    if _owns(words[stop - 1], prompt):
        return _Role.SUBJECT
    if not before:
        clear = _is_verb(words, stop) or (stop < len(words) and words[stop].gap == ",")
        return _Role.SUBJECT if clear or stop > at + 1 else _Role.ADJUNCT
    return _Role.SUBJECT if before in en.AUXILIARIES and _is_inverted(words, at, stop) else _Role.OBJECT


def _is_inverted(words: Sequence[_Word], at: int, stop: int) -> bool:
    """Whether the name follows its verb in a question, unlike "President" in "Who is President of"."""
    opening = next(word for word in words if word.sentence == words[at].sentence)
    asks = opening.lower in en.AUXILIARIES or opening.lower.startswith(("wh", "how"))
    return asks and _at(words, stop) not in ("of", "at", "for")


def _with_its_noun(words: Sequence[_Word], at: int, stop: int) -> int:
    has_noun = _at(words, at - 1) == "the" and _at(words, stop) in en.THINGS and not words[stop].gap
    return stop + has_noun


def _phrases(words: Sequence[_Word], prompt: str) -> list[tuple[int, int]]:
    """Words with no capitals that stand where a name would, the likeliest first."""

    def telling(place: int) -> bool:
        text = _at(words, place)
        unspaced = any(map(is_unspaced, text))
        return bool(text) and not (
            unspaced or text in en.GRAMMAR or text in en.ATTRIBUTES or _is_verb(words, place)
        )

    found = []
    for at, word in enumerate(words):
        if not telling(at) or (telling(at - 1) and not word.gap):
            continue
        stop = at + 1
        while telling(stop) and not words[stop].gap:
            stop += 1
        # After "does", a phrase that runs to no known verb ends in an unknown one.
        if _before(words, at) in _DOES and not _is_verb(words, stop) and not _owns(words[stop - 1], prompt):
            stop -= 1
        short = sum(other.sentence == word.sentence for other in words) <= _LONGEST_SENTENCE
        if 0 < stop - at <= _LONGEST_PHRASE and short and not _is_common(words[at:stop]):
            found.append((word.sentence, _fit(words, at, stop, prompt), at, stop))
    return [(at, stop) for _, fit, at, stop in sorted(found, reverse=True) if fit]


def _owns(word: _Word, prompt: str) -> bool:
    return bool(_POSSESSIVE.match(prompt, word.end))


def _fit(words: Sequence[_Word], at: int, stop: int, prompt: str) -> int:
    """How sure it is that a name stands here. 0 where it would be a mere guess."""
    before, after, bare = _before(words, at), _at(words, stop), _at(words, at - 1) != "the"
    asked = {word.lower for word in words[:at] if word.sentence == words[at].sentence}
    if before in en.DETERMINERS or _is_aside(words, at, stop):
        return 0
    places = [
        before in en.VERBS and "who" in asked,
        before in en.AUXILIARIES and ("where" in asked or (bare and bool(asked & {"how", "when"}))),
        before in en.AUXILIARIES and bare and _is_verb(words, stop),
        before == "for",
        before == "of",
        not before and bare and (_is_verb(words, stop) or after in en.ATTRIBUTES),
        before in _DOES and (bare or stop > at + 1),
        before == "at",
        _owns(words[stop - 1], prompt),
    ]
    return max((rank for rank, stands in enumerate(places, 1) if stands), default=0)
