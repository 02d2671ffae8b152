from dataclasses import replace

import pytest
import torch

from factpatch.models.artifact import Artifact
from factpatch.models.editing.edit import edit
from factpatch.models.editors.locate_edit import update
from factpatch.models.editors.locate_edit.solver import key_factor, key_history
from factpatch.models.editors.locate_edit.subjects import gather_subjects
from factpatch.models.history import remembered_sites, snapshot
from factpatch.models.progress import silent
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.edits import NO_GATES, EditSpec
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.needs import StatisticsNeed
from factpatch.models.statistics.keys import cholesky, second_moments
from factpatch.models.statistics.text import ordinary_rows
from tests.library.helpers import FRANCE, SPAIN, committed, easy, tiny


@pytest.mark.parametrize(
    ("old", "new", "exact"),
    [(0, 3, False), (5, 3, False), (20, 3, False), (2, 20, False), (0, 1, True), (5, 2, True), (20, 1, True)],
)
def test_the_factor_is_the_formula(old, new, exact):
    generator = torch.Generator().manual_seed(0)
    text, history, keys = (torch.randn(n, 12, generator=generator).double() for n in (50, old, new))
    c = text.T @ text / 50
    m = torch.linalg.inv(7 * c + history.T @ history)
    expected = torch.linalg.inv((0 if exact else torch.eye(new)) + keys @ m @ keys.T) @ keys @ m
    white = torch.linalg.cholesky(c).inverse().float()
    found = key_factor(white, 7, history.float() @ white.T, keys.float(), exact=exact)
    torch.testing.assert_close(found, expected.float())


def test_statistics_count_each_token_once_and_leave_out_position_zero():
    lm = tiny(taught=False).lm
    rows = [[10, 11, 12, 13], [10, 11, 14], [15, 16]]
    keys = []
    lm.model.transformer.h[1].mlp.c_proj.register_forward_pre_hook(
        lambda _, inputs: keys.append(inputs[0][0])
    )
    for row in rows:
        lm.model(torch.tensor([row]))
    distinct = torch.cat([keys[0][1:], keys[1][2:], keys[2][1:]]).detach()
    moments, tokens = second_moments(lm, rows, [1], silent)
    assert tokens == 5
    torch.testing.assert_close(moments[1], distinct.T @ distinct / 5)


def test_a_neuron_that_never_fires_gets_a_ridge_and_a_dead_layer_a_refusal():
    statistics = Artifact({"0": torch.diag(torch.tensor([1.0, 0.0])), "1": torch.zeros(2, 2)}, {})
    assert cholesky(statistics, 0, torch.device("cpu")).diagonal().min() > 0.05
    with pytest.raises(Refusal, match="Layer 1"):
        cholesky(statistics, 1, torch.device("cpu"))


def test_a_given_corpus_is_used_unless_it_is_too_small():
    supplies = tiny()
    with pytest.raises(Refusal, match="has 19 tokens"):
        supplies.get(StatisticsNeed(layers=[0], corpus=supplies.add_text(" of" * 20)))
    corpus = supplies.add_text("The capital of Italy is Rome. You can visit the largest city in Japan. " * 40)
    committed(supplies.revision(), easy(FRANCE, options={"corpus": corpus}))
    assert [name.split("-")[0] for name in supplies.artifacts] == ["statistics"]


def test_history_holds_each_active_subjects_latest_key_once():
    _, first = committed(tiny().revision(), easy(FRANCE, SPAIN))
    _, second = committed(first, easy(FRANCE | {"prompt": "The largest city in France is"}))
    statistics = Artifact({"1": torch.eye(256) / 1.04}, {})
    assert len(key_history(first, statistics, 1, ())) == len(key_history(second, statistics, 1, ())) == 2
    torch.testing.assert_close(
        key_history(second, statistics, 1, ())[0], second.patches[-1].sites[-1].keys[1][0]
    )
    assert len(key_history(second, statistics, 1, {SPAIN["prompt"].lower()})) == 1


def test_statistics_reach_late_positions():
    revision = tiny(taught=False).revision()
    assert max(map(len, ordinary_rows(revision, None, long=False))) < 200
    assert 200 < max(map(len, ordinary_rows(revision, None))) <= revision.lm.context


@pytest.mark.parametrize(("method", "place"), [("rome", {"layer": 1}), ("memit", {"layers": [1]})])
def test_both_keys_of_a_subject_that_is_the_first_token_are_kept_and_protected(method, place, monkeypatch):
    protected = []

    def spy(white, weight, history, keys, *, exact):
        protected.append(len(history) + len(keys))
        return key_factor(white, weight, history, keys, exact=exact)

    monkeypatch.setattr(update, "key_factor", spy)
    options = {"preservation": 20, "clamp": 4, "learning_rate": 0.05, "retries": 0} | place
    fact = FRANCE | {"prompt": "France has its capital in"}
    spec = EditSpec(facts=[fact], method=method, options=options, checks=NO_GATES)
    revision, statistics = tiny().revision(), Artifact({"1": torch.eye(256)}, {})
    for _ in range(2):
        report, patch = edit(revision, spec)
        revision = replace(revision, patches=[*revision.patches, patch], facts=[report.facts[0].written()])
        assert protected[-1] == len(key_history(revision, statistics, 1, ())) == 2
        for kept in (snapshot(revision).sites.sites, remembered_sites(revision, set(revision.facts))):
            assert sum(len(sites.facts) for sites in kept) == 2


def test_keys_that_were_stored_under_a_folded_sharp_s_stay_with_their_fact():
    sharp, plain = (FRANCE | {"prompt": f"The {word} of France is"} for word in ("Maße", "Masse"))
    _, old = committed(tiny().revision(), easy(sharp, options={"retries": 0}))
    [sites] = old.patches[0].sites
    stored = replace(old.patches[0], sites=(replace(sites, facts=[["the masse of france is"]]),))
    old = replace(old, patches=[stored])
    _, new = committed(old, easy(plain | {"subject": "Masse"}, options={"retries": 0}))
    statistics = Artifact({"1": torch.eye(256) / 1.04}, {})
    assert len(new.facts) == 2
    for revision in (new, replace(new, patches=snapshot(new))):
        [key] = key_history(revision, statistics, 1, {"the masse of france is"})
        torch.testing.assert_close(key, sites.keys[1][0])


def test_subjects_that_differ_in_a_sharp_s_have_a_key_each():
    facts = [
        WrittenFact(prompt=f"The {word} is", subject=word, target="Rome", method="memit")
        for word in ("Maße", "Masse")
    ]
    assert len(gather_subjects(tiny(taught=False).lm, facts, 1, 0)) == 2
