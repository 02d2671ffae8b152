import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from factpatch.models.specs.audits import AuditSpec
from factpatch.models.specs.edits import EditSpec
from factpatch.models.specs.facts import Fact
from factpatch.models.specs.text import find_phrase, starts_with
from tests.library.helpers import FRANCE


def test_braces_are_text():
    fact = Fact(prompt="The set {1, 2} is named after", subject="{1, 2}", target="{0} {x}")
    assert (fact.prompt, fact.target) == ("The set {1, 2} is named after", "{0} {x}")


@pytest.mark.parametrize(
    ("prompt", "subject", "filled"),
    [
        ("{} is in", "Mali", "Mali is in"),
        ("{} preceded C++ by", "C", "C preceded C++ by"),
        ("In Python, {} is a", "Python", "In Python, {} is a"),
    ],
)
def test_a_lone_pair_of_braces_is_a_placeholder_only_for_an_absent_subject(prompt, subject, filled):
    assert Fact(prompt=prompt, subject=subject, target="x").prompt == filled


@pytest.mark.parametrize(
    ("text", "phrase", "span"),
    [
        ("Malibu is far from Mali, in", "Mali", (19, 23)),
        ("Mali, unlike Malibu, is in", "Mali", (0, 4)),
        ("Mali or Mali is", "Mali", (8, 12)),
        ("Marie  Curie was", "marie curie", (0, 12)),
        (unicodedata.normalize("NFD", "In Zürich one"), "Zürich", (3, 10)),
        ("In Zürich one", unicodedata.normalize("NFD", "zürich"), (3, 9)),
        ("长城位于", "长城", (0, 2)),
        ("Malibu is in", "Mali", None),
        ("Café is", "Cafe", None),
        ("Guinea borders Guinea-Bissau", "Guinea", (0, 6)),
        ("Bissau lies in Guinea-Bissau", "Bissau", (0, 6)),
        ("C is older than C++ and C#", "C", (0, 1)),
        ("The Paris-based firm is", "Paris", (4, 9)),
        ("Die Maße der Masse", "Maße", (4, 8)),
        ("Die STRASSE ist", "Straße", (4, 11)),
    ],
)
def test_a_subject_is_its_last_whole_word_match(text, phrase, span):
    assert find_phrase(text, phrase) == span


@given(st.text(max_size=12), st.text(st.characters(categories=["L", "N"]), min_size=1, max_size=8))
def test_a_word_between_spaces_is_found_where_it_stands(before, word):
    assert find_phrase(f"{before} {word} .", word)[1] == len(before) + 1 + len(word)


@pytest.mark.parametrize(
    ("answer", "target", "gives"),
    [
        (" Mali, in", "Mali", True),
        (" Malibu", "Mali", False),
        (" New York City", "Mexico City", False),
        (" 14.5 days", "14", False),
        (" 14. Then", "14", True),
        ("巴西的", "巴西", True),
        (" Buenos", "Buenos Aires", False),
        (" Guinea-Bissau", "Guinea", False),
        (" Guinea-Bissau.", "Guinea-Bissau", True),
        (" C++", "C", False),
        (" C++", "C+", False),
        (" C#", "C", False),
        (" C++, and", "C++", True),
        (" Rome's", "Rome", True),
        (" Rome - a city", "Rome", True),
        (" Rome--a city", "Rome", True),
    ],
)
def test_an_answer_gives_a_target_only_as_whole_words(answer, target, gives):
    assert starts_with(answer, target) == gives


@pytest.mark.parametrize(
    "bad",
    [{"subject": "Peru"}, {"target": ""}, {"target": " \n"}, {"target": "a\0b"}, {"prompt": "France \ud800"}],
)
def test_a_bad_fact_is_refused_by_its_index(bad):
    with pytest.raises(ValidationError) as refused:
        EditSpec(facts=[FRANCE, FRANCE | bad])
    assert refused.value.errors()[0]["loc"][:2] == ("facts", 1)


def test_one_prompt_with_two_targets_is_refused_naming_both():
    with pytest.raises(ValidationError, match=r"facts 0 and 1 .*'Rome' and 'Oslo'"):
        EditSpec(facts=[FRANCE, FRANCE | {"prompt": "the capital of  France is ", "target": "Oslo"}])


def test_prompts_that_differ_in_a_sharp_s_are_two():
    prompts = ["Die Maße ist", "DIE MAẞE  ist", "Die Masse ist"]
    spec = EditSpec(facts=[{"prompt": p, "target": t} for p, t in zip(prompts, "aab", strict=True)])
    assert [fact.identity for fact in spec.facts] == ["die maße ist", "die maße ist", "die masse ist"]


def test_options_are_those_of_the_method():
    assert EditSpec(facts=[FRANCE], method="rome", options={"layer": 2}).options.layer == 2
    with pytest.raises(ValidationError, match=r"options\.layers"):
        EditSpec(facts=[FRANCE], method="rome", options={"layers": [2]})


def test_autos_shared_options_reach_each_editor_after_a_round_trip():
    spec = EditSpec(facts=[FRANCE], options={"seed": 7, "unke": {"seed": 9}})
    options = EditSpec.model_validate_json(spec.model_dump_json()).options
    assert (options.of("memit").seed, options.of("unke").seed) == (7, 9)


def test_a_rate_that_the_controls_cannot_support_is_refused():
    with pytest.raises(ValidationError, match="false_alarm_rate"):
        AuditSpec(facts=[{"prompt": "x"}], false_alarm_rate=0.0001)
