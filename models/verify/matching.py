"""Whether an answer gives a target."""

import re
import unicodedata
from collections.abc import Sequence

from factpatch.models.specs.lexicon import OPENERS
from factpatch.models.specs.text import is_passage, starts_with, words

_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_WORD = re.compile(r"(?P<opening>(?:^|[.?!:\n])\W*)?(?P<word>\w+)")
# Any other word with a capital is taken for a name, even where it opens a sentence.
_ORDINARY = OPENERS | frozenset(
    """also although because both but each every finally here however instead later meanwhile no now once only
    or other so such then therefore those thus unless until within without yes yet""".split()  # noqa: SIM905
)


def _common(said: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The length of the longest subsequence that `said` shares with each beginning of `wanted`."""
    row = [0] * (len(wanted) + 1)
    for word in said:
        above, row = row, [0]
        for index, other in enumerate(wanted):
            row.append(above[index] + 1 if word == other else max(row[-1], above[index + 1]))
    return row


def rouge_l(answer: str, target: str) -> float:
    """F1 of the longest common subsequence of words."""
    said, wanted = words(answer), words(target)
    return 2 * _common(said, wanted)[-1] / (len(said) + len(wanted)) if said and wanted else 0.0


def best_rouge_l(beginning: str, target: str) -> float:
    """The most that an answer with this beginning can reach. Its last word may be unfinished."""
    said, wanted = words(beginning)[:-1], words(target)
    rests = range(len(wanted), -1, -1)
    return max(
        2 * (common + rest) / max(1, len(said) + rest + len(wanted))
        for common, rest in zip(_common(said, wanted), rests, strict=True)
    )


def keeps_details(answer: str, target: str) -> bool:
    """Whether the answer has every number and name of the target."""
    names = [
        found["word"]
        for found in _WORD.finditer(unicodedata.normalize("NFC", target))
        if found["word"][0].isupper() and (found["opening"] is None or found["word"].lower() not in _ORDINARY)
    ]
    has_numbers = set(_NUMBER.findall(target)) <= set(_NUMBER.findall(answer))
    return has_numbers and set(words(" ".join(names))) <= set(words(answer))


def gives(answer: str, target: str, least_rouge_l: float) -> bool:
    if is_passage(target):
        return rouge_l(answer, target) >= least_rouge_l and keeps_details(answer, target)
    return starts_with(answer, target)
