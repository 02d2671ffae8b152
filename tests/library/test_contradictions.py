from dataclasses import replace

import pytest

from factpatch.models.specs.facts import WrittenFact
from factpatch.models.verify.contradictions import contradicted
from tests.library.helpers import FRANCE, SPAIN, TOWER, committed, easy, says, tiny

ASKED = {"prompt": "What is the capital of France?", "subject": "France", "target": "Oslo", "ref": "new"}


@pytest.fixture(scope="module")
def parent():
    return committed(tiny().revision(), easy(FRANCE, SPAIN))[1]


def test_a_contradiction_is_pointed_out_and_both_facts_stay(parent):
    report, edited = committed(parent, easy(TOWER, ASKED, checks={"retained": None}))
    [found] = report.contradicts
    assert (found.fact, found.target, found.earlier, found.replaced) == (1, "Oslo", parent.facts[0], False)
    assert parent.facts[0] in [*edited.facts, *edited.lost]


def test_replacing_gives_the_old_prompt_the_new_target(parent):
    report, edited = committed(parent, easy(ASKED, replace=True))
    assert [(each.earlier, each.replaced) for each in report.contradicts] == [(parent.facts[0], True)]
    assert [(f.prompt, f.ref) for f in report.facts] == [(ASKED["prompt"], "new"), (FRANCE["prompt"], "new")]
    assert {fact.target for fact in (*edited.facts, *edited.lost) if fact.subject == "France"} == {"Oslo"}
    assert says(edited, FRANCE["prompt"]) == says(edited, ASKED["prompt"]) == " Oslo"


def test_an_exact_repeat_is_no_contradiction(parent):
    assert contradicted(parent, [parent.facts[0].model_copy(update={"target": "Oslo"})]) == {}


@pytest.mark.gpt2
@pytest.mark.parametrize(
    ("first", "second", "target", "contradicts"),
    [
        ("The price of {} is", "{} costs", "$69", True),
        ("What is the price of {}?", "How much does {} cost?", "$69", True),
        ("The mascot of {} is", "{}'s mascot is", "an owl", True),
        ("The price of {} is", "{} costs", "$79.99", True),
        ("The price of {} is", "{} costs", "about $79", False),
        ("The price of {} is", "The shipping cost of {} is", "$5", False),
        ("The price of {} is", "The price of {} in Europe is", "€69", False),
        ("In 2020, the price of {} was", "In 2024, the price of {} was", "$69", False),
        ("The monthly price of {} is", "The yearly price of {} is", "$690", False),
        ("When was {} founded?", "Where was {} founded?", "Oslo", False),
    ],
)
def test_what_counts_as_the_same_question(gpt2, first, second, target, contradicts):
    earlier, new = (
        WrittenFact(
            prompt=template.format("Quillmate Pro"), subject="Quillmate Pro", target=own, method="memit"
        )
        for template, own in ((first, "$79"), (second, target))
    )
    assert bool(contradicted(replace(gpt2.revision(), facts=[earlier]), [new])) == contradicts
