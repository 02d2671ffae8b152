import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer
from scipy import stats

from factpatch.models.evaluation.intervals import estimate
from factpatch.models.evaluation.judging import RULE, mentions
from factpatch.models.evaluation.overlap import bleu, fluency, rouge_n

_WORDS = [
    "the",
    "The",
    "cat",
    "sat",
    "on",
    "mat.",
    "3.5",
    "1,000",
    "5-6",
    "(a)",
    "it's",
    "&amp;",
    "x,y",
    "\n",
]
texts = st.lists(st.sampled_from(_WORDS), max_size=14).map(" ".join)


def test_bleu_runs_from_0_to_1_and_counts_the_characters_of_unspaced_scripts():
    assert (bleu("the cat sat on the mat.", "the cat sat on the mat."), bleu("", "the cat")) == (1, 0)
    # All n-grams are right, and there are four words for five.
    assert bleu("a b c d", "a b c d e") == bleu("東京は首", "東京は首都") == pytest.approx(math.exp(-1 / 4))


@given(texts, texts, st.sampled_from([1, 2]))
def test_rouge_is_rouge_scores(answer, target, n):
    [expected] = RougeScorer([f"rouge{n}"]).score(target, answer).values()
    assert rouge_n(answer, target, n) == pytest.approx(expected.fmeasure)


def test_fluency_weighs_the_entropy_of_bigrams_and_trigrams():
    # Bigrams: ab twice, ba, bc. Trigrams: three different ones.
    assert fluency("a b a b c") == pytest.approx(1.5 / 3 + 2 * math.log2(3) / 3)
    assert fluency("no no no no no") == fluency("") == 0


@pytest.mark.parametrize("right", [0, 7, 20])
def test_a_rate_has_wilsons_interval(right):
    found = estimate([1] * right + [0] * (20 - right), "share")
    assert (found.low, found.high) == pytest.approx(stats.binomtest(right, 20).proportion_ci(method="wilson"))


def test_any_other_mean_has_students_interval_within_its_range():
    values = [2.0, 3.5, 3.0, 2.5]
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    bits, perplexity = estimate(values, "bits"), estimate(values, "perplexity")
    assert (bits.value, bits.low, bits.high) == pytest.approx((2.75, low, high))
    assert (perplexity.value, perplexity.high) == pytest.approx((math.exp(2.75), math.exp(high)))
    assert (estimate([0.5, 1], "share").high, estimate([0.5], "share").high) == (1, None)


@pytest.mark.parametrize(
    ("answer", "right"),
    [
        ("It is in india.", True),
        ("Indiana", False),
        ("It is in Peru", False),
        ("It is IND.", True),
        (" in", True),
    ],
)
def test_an_alias_that_is_a_code_does_not_match_an_ordinary_word(answer, right):
    assert mentions(answer, ["India", "in", "IND"]) is right


@pytest.mark.parametrize(
    ("answer", "right"),
    [
        ("She spent 14 years as a harbour pilot.", True),
        ("A pilot of the harbour, for 14 long years.", True),
        ("She spent 30 years as a harbour pilot.", False),
        ("What did Ada Vale do in Oslo? 14", False),
    ],
)
def test_the_rule_wants_the_numbers_and_most_words_that_the_question_lacks(answer, right):
    reference = "Ada Vale was a harbour pilot in Oslo for 14 years."
    assert RULE.is_right("What did Ada Vale do in Oslo?", answer, [reference]) is right
