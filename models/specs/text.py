"""Rules about plain text that the gateway and the editors must agree on."""

import re
import unicodedata

_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_UNSPACED_MARKS = ("IDEOGRAPHIC", "FULLWIDTH")
_QUESTION_MARKS = ("?", "？", "؟")
PASSAGE_WORDS = 12


def normalise(text: str) -> str:
    """The form in which two texts count as the same: composed, case-folded and single-spaced."""
    return " ".join(unicodedata.normalize("NFC", text.casefold()).split())


def is_unspaced(char: str) -> bool:
    """Whether the character's script puts no spaces between words."""
    return unicodedata.name(char, "").startswith(_UNSPACED_SCRIPTS + _UNSPACED_MARKS)


def words(text: str) -> list[str]:
    """Normalised words without punctuation. In unspaced scripts each character is a word."""
    spaced = "".join(f" {char} " if is_unspaced(char) else char for char in normalise(text))
    return re.findall(r"\w+", spaced)


def is_passage(target: str) -> bool:
    return len(words(target)) > PASSAGE_WORDS


def is_question(prompt: str) -> bool:
    return prompt.endswith(_QUESTION_MARKS)


def separator(left: str, right: str) -> str:
    """What stands between a prompt and its continuation."""
    glued = left[-1].isspace() or is_unspaced(left[-1]) or right[0] in ",;"
    return "" if glued else " "


def splits_word(text: str, index: int) -> bool:
    """Whether a cut before `text[index]` falls inside a word or a number."""
    if not 0 < index < len(text):
        return False
    left, right = text[index - 1], text[index]
    if is_unspaced(left) or is_unspaced(right):
        return False
    if left.isdigit() and right in ".," and text[index + 1 : index + 2].isdigit():
        return True
    return left.isalnum() and (right.isalnum() or unicodedata.category(right).startswith("M"))


def find_phrase(text: str, phrase: str) -> tuple[int, int] | None:
    """The span of the phrase's last whole-word match, whatever the case or Unicode composition."""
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
        if whole_characters and not splits_word(text, start) and not splits_word(text, end):
            return start, end
        at = folded.rfind(needle, 0, stop - 1)
    return None


def starts_with(answer: str, target: str) -> bool:
    """Whether the answer opens with the target as whole words: "Malibu" does not give "Mali"."""
    said, wanted = (" ".join(unicodedata.normalize("NFC", text).split()) for text in (answer, target))
    return said.startswith(wanted) and not splits_word(said, len(wanted))
