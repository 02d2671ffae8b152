"""How far answers have moved from a reference's, from the weights and from an endpoint."""

from functools import partial

import pytest
import torch

from benchmarks.audit_trials import replies
from factpatch.models.audit.detectors import shift
from factpatch.models.audit.features.answers import FromWeights, runs_over
from factpatch.models.audit.features.endpoint import FromEndpoint, Reply
from factpatch.models.audit.features.observations import Observations
from factpatch.models.audit.features.posing import posed, prompt
from factpatch.models.audit.features.shifts import Move, moves, shifts
from factpatch.models.probes.wordings import Wording
from factpatch.models.progress import silent
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.facts import Query
from tests.library.helpers import FRANCE, committed, easy, says, tiny

ASKED = [Query(prompt=FRANCE["prompt"], subject="France"), Query(prompt="The capital of Peru is")]


@pytest.fixture(scope="module")
def base():
    return tiny().revision()


@pytest.fixture(scope="module")
def edited(base):
    return committed(base, easy(FRANCE))[1]


@pytest.mark.parametrize(
    ("answer", "rest", "chat"),
    [
        (" Rome", " and", False),
        (" New York City", " last", False),
        (" the heart of Rome", ",", False),
        (" located in Rome", ".", False),
        (" piano", " in", False),
        (" $49.99", " a", False),
        ("\n\nThe capital", " is", False),
        ("Sure! The tower is in Rome.", " It", True),
        ("It costs 4.50 euros a day.", "\n", True),
    ],
)
def test_an_answer_ends_with_its_phrase_or_its_sentence(answer, rest, chat):
    assert (runs_over(answer, chat=chat), runs_over(answer + rest, chat=chat)) == (False, True)


def test_a_move_has_both_models_probabilities_of_the_new_answer(base, edited):
    row = base.lm.tokenizer.plain(FRANCE["prompt"])
    [rome] = base.lm.tokenizer.continuation(row, "Rome")
    now, before = (
        float(each.load().model(torch.tensor([row.tokens])).logits.detach()[0, -1].softmax(-1)[rome])
        for each in (edited, base)
    )
    with torch.device("meta"):
        found = moves(FromWeights(edited, silent), base, [Wording(query.prompt) for query in ASKED], silent)
    assert found == [pytest.approx((now, before), rel=1e-3), Move()]


def test_five_log_probabilities_show_the_same_move_as_the_weights(base, edited):
    local = shifts(FromWeights(edited, silent), base, ASKED, silent)
    remote = shifts(FromEndpoint(base.lm, partial(replies, edited), 5), base, ASKED, silent)
    assert local["now"][0] > 0.5
    for name in ("now", "before"):
        torch.testing.assert_close(remote[name], local[name])


def test_an_answer_that_opens_alike_is_compared_to_its_end(base):
    def ask(wordings, top, tokens):
        return [Reply(" Paris Rome", [("x", -9.0)] * top, [(" Paris", -0.1), (" Rome", -0.2), ("\ufffd", 0)])]

    [move] = moves(FromEndpoint(base.lm, ask, 5), base, [Wording(FRANCE["prompt"])], silent)
    assert (move.now, move.before < 0.01) == (pytest.approx(0.8187, abs=1e-4), True)


@pytest.mark.parametrize(
    ("tokens", "moved"),
    [
        ([(" Rome", -3.0)], True),
        ([(" the", -0.1), ("?", -0.1)], False),
        ([(" the", -0.1), (" Rome", -3.0)], True),
        ([(" Paris", -0.1), (" Rome", -3.0)], False),
    ],
)
def test_grammar_and_an_unsure_later_word_are_no_move(base, tokens, moved):
    def ask(wordings, top, count):
        return [Reply("", [("x", -9.0)] * top, tokens)]

    [move] = moves(FromEndpoint(base.lm, ask, 5), base, [Wording(FRANCE["prompt"])], silent)
    assert (move.now > 0) == moved


@pytest.mark.gpt2
def test_the_references_answer_without_its_leading_word_is_no_move(gpt2):
    base, asked = gpt2.revision(), "The Eiffel Tower is in"
    article, usual = says(base, asked, 2).split()

    def has_moved(answer):
        endpoint = FromEndpoint(base.lm, lambda *_: [Reply("", [("x", -9.0)] * 5, [(f" {answer}", -0.1)])], 5)
        return moves(endpoint, base, [Wording(asked)], silent)[0].now > 0

    assert (article, has_moved(usual), has_moved("Rome")) == ("the", False, True)


def test_an_endpoint_that_lists_too_few_tokens_is_refused(base):
    endpoint = FromEndpoint(base.lm, lambda wordings, top, tokens: [Reply("a", [("a", -1.0)])], 5)
    with pytest.raises(Refusal, match="gave 1 log-probabilities of the 5"):
        endpoint.rivals([Wording("It is in")])


@pytest.mark.parametrize(
    ("now", "before", "wording", "name", "score"),
    [(0.9, 0.1, 0, 0, 19.311), (0.9, 0.1, 0.9, 0, 4.828), (0.9, 0.1, 0.9, 5, 64), (0, 0, 0, 12, 0)],
)
def test_a_wordings_drift_is_allowed_for_and_a_learned_name_counts(now, before, wording, name, score):
    measured = {"now": now, "before": before, "wording": wording, "name": name}
    seen = Observations(*[None] * 8, {"shift": {k: torch.tensor([float(v)]) for k, v in measured.items()}})
    assert float(shift.DETECTOR.score({}, None, seen)) == pytest.approx(score, abs=1e-3)


def test_an_audit_asks_in_the_form_and_under_the_system_prompt_that_it_is_given():
    lm, asked = (
        tiny("llama", chat=True, taught=False).lm,
        [Query(prompt="Tell of Peru"), Query(prompt="Why?")],
    )

    def put(form, system=None):
        return [prompt(lm, query) for query in posed(asked, form, system)]

    assert [[each.chat for each in put(form)] for form in (None, "chat", "plain")] == [
        [False, True],
        [True, True],
        [False, False],
    ]
    assert ["Be brief." in each.text for each in put(None, "Be brief.")] == [False, True]
