"""Whether a free answer to a question is right."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from factpatch.models.specs.text import has_phrase, words

_LEAST_SHARE = 0.6
_LONGEST_CODE = 3
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_FUNCTION_WORDS = frozenset(
    words(
        "a an the and or but of in on at to for from by with as into about is are was were be been being has "
        "have had do does did he she it they him his her hers its their them this that these those "
        "which who s"
    )
)


@dataclass(frozen=True)
class Judge:
    description: str
    """It completes the sentence "An answer is right if"."""
    is_right: Callable[[str, str, Sequence[str]], bool]
    """From a question, the model's answer, and the right answer in each of its forms."""


def mentions(answer: str, right: Sequence[str]) -> bool:
    """Whether the answer has one of the forms as whole words."""
    return any(_has(answer, form, alias=place > 0) for place, form in enumerate(right))


def _has(answer: str, form: str, *, alias: bool) -> bool:
    # Wikidata's aliases include codes, such as "in" for India, which most sentences would match.
    if alias and len(form) <= _LONGEST_CODE:
        capitals = form.isupper() and re.search(rf"(?<!\w){re.escape(form)}(?!\w)", answer)
        return bool(capitals) or answer.strip().rstrip(".") == form
    return has_phrase(answer, form.rstrip(".") or form)


def _covers(question: str, answer: str, right: Sequence[str]) -> bool:
    telling = set(words(right[0])) - _FUNCTION_WORDS
    # Repeating the question earns nothing.
    wanted = (telling - set(words(question))) or telling
    numbers = set(_NUMBER.findall(right[0])) - set(_NUMBER.findall(question))
    covered = bool(wanted) and len(wanted & set(words(answer))) >= _LEAST_SHARE * len(wanted)
    return mentions(answer, right) or (covered and numbers <= set(_NUMBER.findall(answer)))


RULE = Judge(
    "it holds the reference or an alias, or else every number and 60% of the words that the reference adds "
    "to the question, English function words aside",
    _covers,
)
