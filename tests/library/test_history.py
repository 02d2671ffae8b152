"""Facts that last: repair of those that slip, and reverting one edit from among others."""

from dataclasses import replace

import pytest

from factpatch.models.editing.edit import edit
from factpatch.models.editing.proof import _facts_to_recheck
from factpatch.models.editing.revert import revert
from factpatch.models.editors.locate_edit import update
from factpatch.models.lm.patch import Patch
from factpatch.models.specs.edits import Checks
from factpatch.models.specs.facts import WrittenFact
from tests.library.helpers import FRANCE, SPAIN, committed, easy, says, tiny
from tests.tiny import EASY

PERU = {"prompt": "The capital of Peru is", "subject": "Peru", "target": "Tokyo"}


@pytest.fixture(scope="module")
def base():
    return tiny().revision()


@pytest.fixture(scope="module")
def slipped(base):
    """France was edited, and nothing is left of it but its key."""
    _, first = committed(base, easy(FRANCE, options={"steps": 30, "learning_rate": 0.1}))
    return replace(first, patches=[Patch(sites=first.patches[0].sites)])


@pytest.mark.parametrize("status", ["active", "lost"])
def test_the_next_edit_repairs_a_fact_that_has_slipped(slipped, status):
    parent = slipped if status == "active" else replace(slipped, facts=[], lost=slipped.facts)
    report, after = committed(parent, easy(PERU))
    assert (report.repaired, report.lost, after.lost) == (slipped.facts, [], [])
    assert (says(after, FRANCE["prompt"]), len(after.facts)) == (" Rome", 2)


def test_the_published_profile_repairs_nothing_and_the_gate_sees_it(slipped):
    report, _ = edit(slipped, easy(PERU, options={"profile": "published"}))
    assert (report.passed, report.repaired, report.lost) == (False, [], slipped.facts)


def test_the_recheck_is_bounded_and_comes_round_to_every_fact(base):
    facts = [WrittenFact(prompt=f"The city of {i} is", target="Rome", method="memit") for i in range(1500)]
    rounds = [_facts_to_recheck(replace(base, facts=facts, number=number)) for number in range(13)]
    assert max(map(len, rounds)) < 400
    assert {fact for seen in rounds for fact in seen} == set(facts)


def test_a_revert_takes_out_the_middle_edit_and_needs_no_search_for_the_later_one(base, monkeypatch):
    history = [base]
    for fact in (FRANCE, SPAIN, PERU):
        history.append(committed(history[-1], easy(fact))[1])
    france, spain, peru = history[-1].facts
    monkeypatch.setattr(update, "search", None)
    options = history[-1].options
    report, patch = revert(
        history[-1], history[1], [france, peru], [spain], options, Checks(**EASY["checks"])
    )
    after = replace(base, patches=[*history[1].patches, patch])
    assert (report.passed, report.rewritten, report.lost, report.undone[0].still_given) == (
        True,
        1,
        [],
        False,
    )
    answers = [says(after, fact["prompt"]) for fact in (FRANCE, SPAIN, PERU)]
    assert answers[::2] == [" Rome", " Tokyo"]
    assert answers[1] != " Oslo" == says(history[-1], SPAIN["prompt"])


def test_reverting_the_only_edit_gives_an_empty_patch(base):
    _, head = committed(base, easy(FRANCE))
    report, patch = revert(head, base, [], head.facts, {}, Checks())
    assert (report.passed, report.undone[0].after[:6], patch.names) == (True, " Paris", set())


def written_layers(patch):
    return {name: list(sites.keys) for sites in patch.sites for row in sites.facts for name in row}


def test_a_fact_is_repaired_at_the_layers_of_its_own_edit(slipped):
    _, after = committed(slipped, easy(PERU, options={"layers": [1]}))
    assert written_layers(after.patches[-1]) == {
        PERU["prompt"].lower(): [1],
        FRANCE["prompt"].lower(): [0, 1],
    }


def test_a_missed_overwrite_leaves_the_older_fact_active_even_if_that_is_longer(base):
    long = FRANCE | {"target": says(base, FRANCE["prompt"], 8)}
    _, first = committed(base, easy(long, options={"clamp": 0.001}))
    report, second = committed(first, easy(FRANCE, options={"clamp": 0.001}, checks={"held": None}))
    assert (report.facts[0].status, second.facts) == ("missed", first.facts)
    assert len(first.facts) == 1
