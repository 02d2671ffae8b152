"""Scores of a text's n-grams: against a reference, and on their own."""

import math
from collections import Counter
from collections.abc import Sequence

from sacrebleu import sentence_bleu

from factpatch.models.specs.text import is_unspaced, words


def _grams(tokens: Sequence[str], n: int) -> Counter[tuple[str, ...]]:
    return Counter(tuple(tokens[i : i + n]) for i in range(len(tokens) - n + 1))


def rouge_n(answer: str, target: str, n: int) -> float:
    """F1 of the shared n-grams of words."""
    said, wanted = _grams(words(answer), n), _grams(words(target), n)
    return 2 * (said & wanted).total() / max(1, said.total() + wanted.total())


def bleu(answer: str, target: str) -> float:
    """sacreBLEU's sentence BLEU, from 0 to 1. In unspaced scripts each character is a word."""
    said, wanted = ("".join(f" {c} " if is_unspaced(c) else c for c in text) for text in (answer, target))
    # A perfect score comes out a rounding error above 100.
    return min(1.0, float(sentence_bleu(said, [wanted]).score) / 100)


def fluency(text: str) -> float:
    """Meng et al.'s weighted entropy of word bigrams and trigrams, in bits. Repetition lowers it."""

    def entropy(n: int) -> float:
        grams = _grams(words(text), n)
        return sum(count / grams.total() * math.log2(grams.total() / count) for count in grams.values())

    return entropy(2) / 3 + 2 * entropy(3) / 3
