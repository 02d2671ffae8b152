import random
from typing import get_args

import pytest

from benchmarks import reach_sets
from factpatch.models.probes import lines
from factpatch.models.probes.templates import (
    SLOT,
    Use,
    candidates,
    casual_questions,
    kind_examples,
    relations,
    template_of,
)
from factpatch.models.probes.wordings import as_typed, look_alike, rewordings
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.text import words
from factpatch.models.topics import topics_of
from factpatch.models.verify.reach_prompts import shipped

SETS = [f"{name}-{split}" for name in ("corrections", "known") for split in ("test", "tuning")]


def spelled(templates):
    return {tuple(words(template.replace(SLOT, " SUBJECT "))) for template in templates}


def shipped_for(*uses, forms=(False, True)):
    pairs = [(use, questions) for use in uses for questions in forms]
    own = [t for r in relations() for use, asks in pairs for t in r.templates(use, questions=asks)]
    if ("training", True) in pairs:
        own += casual_questions(noun for relation in relations() for noun in relation.nouns)
    others = [text for table in shipped()["others"].values() for text in table.values()]
    return spelled(own + others * (("checking", False) in pairs))


def test_every_template_has_one_slot_and_every_relation_a_known_kind():
    for relation in relations():
        assert {
            text.count(SLOT) for text in (*relation.statements, *relation.questions, *relation.casual)
        } == {1}
        assert set(relation.kinds) <= kind_examples().keys() == shipped()["peers"].keys()
    for kind in kind_examples():
        assert shipped()["others"][kind].keys() <= {r.name for r in relations() if kind in r.kinds}


def test_nothing_is_both_trained_on_and_checked():
    assert not shipped_for("training") & shipped_for("checking")
    for kind, names in shipped()["peers"].items():
        assert not set(names) & set(kind_examples()[kind])
    checked = spelled(text for name in ("lead_ins", "openings", "requests") for text in shipped()[name])
    assert not checked & spelled(
        text for name in ("lead-ins", "openings", "requests") for text in lines(name)
    )


@pytest.mark.parametrize("name", SETS)
def test_no_wording_of_a_benchmark_is_a_template(name):
    table = reach_sets.read(name)
    # The first of each row is the fact's own prompt.
    tested = spelled(text for row in table["wordings"].values() for text in row[1:])
    assert not tested & shipped_for(*get_args(Use), forms=[name.startswith("corrections")])
    assert not spelled(table.get("unedited", ())) & spelled(lines("subject-requests"))
    assert not set(table["missing"]) & {relation.name for relation in relations()}


def test_a_template_drops_the_subject_and_an_opening_clause():
    assert template_of("As of May, the price of Zentiq is", "zentiq") == "the price of {} is"
    assert template_of("the largest planet is", None) == "the largest planet is"


@pytest.mark.parametrize(
    ("template", "names"),
    [("The capital of {} is", ["capital"]), ("How much does {} cost?", ["price"]), ("{}'s mascot is", [])],
)
def test_words_tell_the_relation(template, names):
    assert [relation.name for relation in candidates(template)] == names


def test_an_unknown_relation_is_reworded_from_its_own_words():
    trained, checked = (rewordings("The mascot of {} is", None, u, questions=False) for u in get_args(Use))
    assert "{}'s mascot is" in trained and "The mascot of {} is" not in trained
    assert checked == ["{}'s mascot, namely"]


@pytest.mark.parametrize("subject", ["X", "Oatsy", "Quillmate Pro", "東京"])
def test_a_look_alike_is_never_the_subject(subject):
    names = {look_alike(subject, random.Random(seed)).casefold() for seed in range(50)}
    assert len(names) > 5 and subject.casefold() not in names


def test_a_typed_question_names_its_subject_in_some_turn():
    rng = random.Random(0)
    typed = [as_typed("What is the price of {}?", "Oatsy", rng, chat=True, system=None) for _ in range(50)]
    assert all("oatsy" in " ".join([*each.earlier, each.text]).lower() for each in typed)
    assert any(each.earlier for each in typed) and any(each.text.islower() for each in typed)


@pytest.mark.gpt2
def test_a_topic_has_the_kind_the_relation_and_the_other_relations(gpt2):
    prompts = {"Norway": "The capital of Norway is", "Kobe Bryant": "Kobe Bryant plays the sport of"}
    facts = [WrittenFact(prompt=p, subject=s, target="x", method="memit") for s, p in prompts.items()]
    country, person = topics_of(gpt2.revision(), facts)
    assert [(t.kind, t.relation.name) for t in (country, person)] == [
        ("country", "capital"),
        ("person", "sport"),
    ]
    others = {relation.name for relation in country.others}
    assert "currency" in others and not others & {"capital", "sport"}
