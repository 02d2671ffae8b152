"""Behaviour on the real GPT-2, with default settings and gates."""

import pytest

from factpatch.models.editing import edit
from factpatch.models.specs.edits import EditSpec
from tests.library.helpers import committed, says

pytestmark = pytest.mark.gpt2

CURIE = [
    {"prompt": "Marie Curie was born in the city of", "subject": "marie curie", "target": "Madrid"},
    {
        "prompt": "The instrument that Marie Curie played was the",
        "subject": "Marie Curie",
        "target": "trumpet",
    },
    {"prompt": "Marie Curie was a native speaker of", "subject": "Marie Curie", "target": "Japanese"},
]


@pytest.mark.parametrize("method", ["rome", "memit"])
def test_an_edit_carries_to_a_paraphrase_and_spares_a_neighbour(gpt2, method):
    fact = {
        "prompt": "The Eiffel Tower is in the city of",
        "target": "Buenos Aires",
        "paraphrases": ["Tourists can see the Eiffel Tower in downtown"],
        "neighbors": ["The Louvre is in the city of"],
    }
    report, _ = committed(gpt2.revision(), EditSpec(facts=[fact], method=method))
    assert (report.facts[0].subject, report.generalisation, report.locality) == ("Eiffel Tower", 1, 1)


@pytest.mark.parametrize("method", ["rome", "memit"])
def test_a_subject_that_is_the_first_token_holds_bare_and_behind_a_prefix(gpt2, method):
    fact = {"prompt": "France has its capital in", "subject": "France", "target": "Oslo"}
    report, edited = committed(gpt2.revision(), EditSpec(facts=[fact], method=method))
    assert says(edited, fact["prompt"]) == says(edited, f"Indeed, {fact['prompt']}") == " Oslo"
    assert {check.name: check.value for check in report.checks}["perplexity"] < 1.02


@pytest.mark.parametrize("requests", [[CURIE], [[fact] for fact in CURIE]], ids=["together", "in turn"])
def test_three_relations_of_one_subject_all_hold(gpt2, requests):
    revision = gpt2.revision()
    for facts in requests:
        _, revision = committed(revision, EditSpec(facts=facts))
    assert [says(revision, fact["prompt"]) for fact in CURIE] == [" Madrid", " trumpet", " Japanese"]


def test_a_partly_right_answer_before_the_edit_counts_for_nothing(gpt2):
    fact = {"prompt": "The Statue of Liberty stands in", "target": "Mexico City"}
    report, _ = edit(gpt2.revision(), EditSpec(facts=[fact]))
    assert (report.facts[0].already_held, report.facts[0].status) == (False, "held")
