"""Scores of a text's n-grams: against a reference, and on their own."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from factpatch.models.specs.text import is_unspaced, words

# mteval-v13a's, which sacreBLEU uses by default.
_ESCAPES = {"<skipped>": "", "-\n": "", "&quot;": '"', "&amp;": "&", "&lt;": "<", "&gt;": ">"}
_SPLITS = [
    (re.compile(r"([{-~\[-` -&(-+:-@/])"), r" \1 "),
    (re.compile(r"([^0-9])([.,])"), r"\1 \2 "),
    (re.compile(r"([.,])([^0-9])"), r" \1 \2"),
    (re.compile(r"([0-9])(-)"), r"\1 \2 "),
]


def _grams(tokens: Sequence[str], n: int) -> Counter[tuple[str, ...]]:
    return Counter(tuple(tokens[i : i + n]) for i in range(len(tokens) - n + 1))


def rouge_n(answer: str, target: str, n: int) -> float:
    """F1 of the shared n-grams of words."""
    said, wanted = _grams(words(answer), n), _grams(words(target), n)
    return 2 * (said & wanted).total() / max(1, said.total() + wanted.total())


def bleu(answer: str, target: str) -> float:
    """Sentence BLEU-4 from 0 to 1, with exponential smoothing and the effective order."""
    said, wanted = _tokens(answer), _tokens(target)
    logs, empty = [], 0
    for n in range(1, min(4, len(said)) + 1):
        shared = (_grams(said, n) & _grams(wanted, n)).total()
        empty += not shared
        logs.append(math.log((shared or 0.5**empty) / (len(said) - n + 1)))
    if empty == len(logs):
        return 0.0
    return math.exp(min(0, 1 - len(wanted) / len(said)) + sum(logs) / len(logs))


def _tokens(text: str) -> list[str]:
    text = text.rstrip()
    for escape, char in _ESCAPES.items():
        text = text.replace(escape, char)
    text = "".join(f" {char} " if is_unspaced(char) else char for char in f" {text} ".replace("\n", " "))
    for pattern, replacement in _SPLITS:
        text = pattern.sub(replacement, text)
    return text.split()


def fluency(text: str) -> float:
    """Meng et al.'s weighted entropy of word bigrams and trigrams, in bits. Repetition lowers it."""

    def entropy(n: int) -> float:
        grams = _grams(words(text), n)
        return sum(count / grams.total() * math.log2(grams.total() / count) for count in grams.values())

    return entropy(2) / 3 + 2 * entropy(3) / 3
