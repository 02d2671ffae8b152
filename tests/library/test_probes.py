import random
from itertools import combinations
from typing import get_args

from factpatch.models.probes import Split, gate_text, lines, probes
from factpatch.models.specs.audits import CONTROLS
from factpatch.models.specs.questions import is_question
from factpatch.models.specs.text import find_phrase, normalise


def test_the_probe_set_is_as_large_as_promised():
    assert len(probes()) >= 3000
    assert len({probe.relation.name for probe in probes()}) >= 20
    assert len(probes("control")) >= CONTROLS


def test_no_two_splits_share_a_subject():
    subjects = [{normalise(probe.subject) for probe in probes(split)} for split in get_args(Split)]
    assert all(a and b and a.isdisjoint(b) for a, b in combinations(subjects, 2))


def test_every_probe_makes_a_counterfact_as_a_statement_and_as_a_question():
    rng = random.Random(0)
    for probe in probes():
        for questions in (False, True):
            fact = probe.counterfact(rng, questions=questions)
            assert is_question(fact.prompt) == questions
            assert fact.target != fact.previous
            assert fact.paraphrases and all(find_phrase(text, probe.subject) for text in fact.paraphrases)


def test_nothing_that_editors_train_on_comes_from_the_gate_text():
    trained_on = [line for name in ("lead-ins", "openings", "requests") for line in lines(name)]
    assert not [line for line in trained_on if len(line.split()) > 3 and line in gate_text()]
