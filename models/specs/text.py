"""Rules about plain text that the gateway and the editors must agree on."""

import re
import unicodedata
from collections.abc import Iterator

_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_UNSPACED_MARKS = ("IDEOGRAPHIC", "FULLWIDTH")
_QUESTION_MARKS = ("?", "？", "؟")
_HYPHENS = "-\u2010\u2011"
PASSAGE_WORDS = 12


def normalise(text: str) -> str:
    """The form in which text is searched: composed, case-folded and single-spaced."""
    return " ".join(unicodedata.normalize("NFC", text.casefold()).split())


def identity_of(text: str) -> str:
    """The form in which two prompts or subjects are the same. Folding ß too would make "Maße" "Masse"."""
    folded = "ß".join(part.casefold() for part in text.replace("ẞ", "ß").split("ß"))
    return " ".join(unicodedata.normalize("NFC", folded).split())


def is_unspaced(char: str) -> bool:
    """Whether the character's script puts no spaces between words."""
    return unicodedata.name(char, "").startswith(_UNSPACED_SCRIPTS + _UNSPACED_MARKS)


def words(text: str) -> list[str]:
    """Normalised words without punctuation. In unspaced scripts each character is a word."""
    spaced = "".join(f" {char} " if is_unspaced(char) else char for char in normalise(text))
    return re.findall(r"\w+", spaced)


def is_passage(target: str) -> bool:
    return len(words(target)) > PASSAGE_WORDS


def has_question_mark(prompt: str) -> bool:
    return prompt.endswith(_QUESTION_MARKS)


def separator(left: str, right: str) -> str:
    """What stands between a prompt and its continuation."""
    glued = left[-1].isspace() or is_unspaced(left[-1]) or right[0] in ",;"
    return "" if glued else " "


def splits_word(text: str, index: int) -> bool:
    """Whether a cut before `text[index]` falls inside a word, a number, or a name such as "Guinea-Bissau"."""
    return _splits_simple_word(text, index) or _splits_compound(text, index)


def _splits_compound(text: str, index: int) -> bool:
    """Whether the cut is beside a hyphen that joins two words, or before the signs of "C++" or "C#"."""

    def spelled(at: int) -> bool:
        char = text[at] if 0 <= at < len(text) else " "
        return (char.isalnum() or unicodedata.category(char).startswith("M")) and not is_unspaced(char)

    def joins(at: int) -> bool:
        return spelled(at - 1) and spelled(at + 1) and text[at] in _HYPHENS and text[at + 1].isalpha()

    signed = text.startswith(("+", "#"), index) and spelled(len(text[:index].rstrip("+#")) - 1)
    return signed or joins(index) or joins(index - 1)


def _splits_simple_word(text: str, index: int) -> bool:
    if not 0 < index < len(text):
        return False
    left, right = text[index - 1], text[index]
    if is_unspaced(left) or is_unspaced(right):
        return False
    if left.isdigit() and right in ".," and text[index + 1 : index + 2].isdigit():
        return True
    return left.isalnum() and (right.isalnum() or unicodedata.category(right).startswith("M"))


def find_phrase(text: str, phrase: str) -> tuple[int, int] | None:
    """Where a subject stands: its last whole-word match, whatever the case or Unicode composition.

    Part of a compound is taken only if there is nothing else, as for "Paris" in "the Paris-based firm".
    """

    def rank(span: tuple[int, int]) -> tuple[bool, bool]:
        return _stands_alone(text, span), identity_of(text[slice(*span)]) == identity_of(phrase)

    return max(_matches(text, phrase), key=rank, default=None)


def has_phrase(text: str, phrase: str) -> bool:
    """Whether the text has the phrase as whole words: "Guinea-Bissau" does not have "Guinea"."""
    return any(_stands_alone(text, span) for span in _matches(text, phrase))


def _stands_alone(text: str, span: tuple[int, int]) -> bool:
    return not any(_splits_compound(text, edge) for edge in span)


def _matches(text: str, phrase: str) -> Iterator[tuple[int, int]]:
    """The last comes first."""
    folded, origins = "", []
    for index, char in enumerate(text):
        if char.isspace() and folded.endswith(" "):
            continue
        piece = " " if char.isspace() else unicodedata.normalize("NFD", char.casefold())
        folded += piece
        origins += [index] * len(piece)
    origins.append(len(text))
    needle = unicodedata.normalize("NFD", normalise(phrase))
    at = folded.rfind(needle) if needle else -1
    while at >= 0:
        stop = at + len(needle)
        start, end = origins[at], origins[stop]
        whole_characters = origins[stop - 1] != end
        if whole_characters and not _splits_simple_word(text, start) and not _splits_simple_word(text, end):
            yield start, end
        at = folded.rfind(needle, 0, stop - 1)


def starts_with(answer: str, target: str) -> bool:
    """Whether the answer opens with the target as whole words: "Malibu" does not give "Mali"."""
    said, wanted = (" ".join(unicodedata.normalize("NFC", text).split()) for text in (answer, target))
    return said.startswith(wanted) and not splits_word(said, len(wanted))
