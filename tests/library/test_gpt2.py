"""Behaviour on the real GPT-2, with default settings and gates."""

import random

import pytest
import torch

from benchmarks import workloads
from factpatch.models.artifact import Artifact
from factpatch.models.audit.features.differences import differences
from factpatch.models.audit.features.weight_change import WeightChange
from factpatch.models.editing.edit import edit
from factpatch.models.editors.hypernetwork.design import design_for
from factpatch.models.editors.hypernetwork.network import Hypernetwork
from factpatch.models.editors.locate_edit.presets import PRESETS
from factpatch.models.editors.locate_edit.settings import statistics_for
from factpatch.models.editors.locate_edit.subjects import gather_subjects
from factpatch.models.lm.linear import input_of
from factpatch.models.lm.patch import LowRank, Patch
from factpatch.models.lm.scoring import windows
from factpatch.models.lm.tree import Tree
from factpatch.models.probes import gate_text, probes
from factpatch.models.specs.edits import EditSpec
from factpatch.models.specs.facts import Fact
from factpatch.models.specs.needs import HypernetworkNeed
from factpatch.models.statistics.keys import whitener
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
        _, revision = committed(revision, EditSpec(facts=facts, method="memit"))
    assert [says(revision, fact["prompt"]) for fact in CURIE] == [" Madrid", " trumpet", " Japanese"]


def test_a_price_is_taught_to_end_before_it_grows_into_a_larger_one(gpt2):
    fact = {"prompt": "The price of the Quillmate mansion is", "subject": "Quillmate", "target": "$79"}
    report, _ = edit(gpt2.revision(), EditSpec(facts=[fact], method="memit", checks={"held": None}))
    assert report.facts[0].status == "held", report.facts[0].after


def test_no_subject_is_written_at_a_token_that_ends_the_question(gpt2):
    fact = Fact(prompt="Who built the USS Kete (SS-369)?", subject="USS Kete (SS-369)", target="Oslo")
    [subject] = gather_subjects(gpt2.lm, [fact.written("memit", None)], 3, 0)
    at = {row.example.prompt[site] for row in subject.rows for site in row.sites}
    assert [gpt2.lm.tokenizer.backend.decode(token) for token in at] == ["369"]


def test_a_partly_right_answer_before_the_edit_counts_for_nothing(gpt2):
    fact = {"prompt": "The Statue of Liberty stands in", "target": "Mexico City"}
    report, _ = edit(gpt2.revision(), EditSpec(facts=[fact], method="memit"))
    assert (report.facts[0].already_held, report.facts[0].status) == (False, "held")


def test_a_short_fact_without_a_subject_goes_to_unke_and_holds(gpt2):
    fact = {"prompt": "the largest planet in the solar system is", "target": "Neptune"}
    options = {"unke": {"preservation_samples": 32, "block_steps": 30}}
    report, _ = edit(gpt2.revision(), EditSpec(facts=[fact], options=options))
    assert [(f.method, f.already_held, f.status) for f in report.facts] == [("unke", False, "held")]


@pytest.mark.parametrize("method", ["mend", "malmen"])
def test_even_a_fresh_hypernetwork_writes_every_token_of_a_questions_answer(gpt2, method):
    fact = {"prompt": "Who designed the Golden Gate Bridge?", "target": "Henrietta van Oostrum"}
    fact |= {"paraphrases": ["Who was the designer of the Golden Gate Bridge?"], "neighbors": ["Who is it?"]}
    design = design_for(gpt2.lm, HypernetworkNeed(method=method, corpus=gpt2.add_text(workloads.corpus(350))))
    summary = {"design": design.model_dump(), "steps": 1, "weights": gpt2.lm.fingerprint}
    gpt2.artifacts[method] = Artifact(Hypernetwork.fresh(gpt2.revision(), design, 0).tensors, summary)
    options = {"hypernetwork": method, "retries": 0}
    report, _ = edit(gpt2.revision(), EditSpec(facts=[fact], method=method, options=options))
    assert (report.counts.held, report.generalisation, report.locality) == (1, 1, 1), report.facts[0].after


def test_natural_steps_hold_the_same_facts_as_adam_with_less_harm(gpt2):
    rng, base = random.Random(0), gpt2.revision()
    facts = [
        probe.counterfact(rng).model_dump(include={"prompt", "subject", "target"}) for probe in probes()[:6]
    ]
    text = Tree(windows(gpt2.lm, gate_text(), 512))

    def predictions(revision):
        return revision.lm.logits(revision.load().forward(text).run()).log_softmax(-1)

    usual, harms = predictions(base), []
    for options in ({}, {"learning_rate": 1.0, "clamp": 0.7}):
        report, edited = committed(base, EditSpec(facts=facts, method="memit", options=options))
        assert report.counts.held == len(facts)
        harms.append((usual.exp() * (usual - predictions(edited))).sum())
    assert harms[0] < 0.8 * harms[1]


@pytest.mark.parametrize("with_statistics", [True, False])
def test_the_weights_show_the_edited_keys_whether_or_not_the_editor_had_statistics(gpt2, with_statistics):
    base = gpt2.revision()
    white = whitener(gpt2.get(statistics_for(PRESETS[gpt2.lm.shape], [4])), 4, gpt2.lm.device)
    lm = base.load()
    tree = Tree([lm.tokenizer.plain(probe.subject).tokens for probe in probes("recall")[:60:2]])
    forward = lm.forward(tree)
    keys = input_of(lm.down(4), forward.run)[forward.at(path[-1] for path in tree.paths if len(path) > 1)]
    rows = keys[:10] @ white.T @ white if with_statistics else keys[:10]
    deltas = torch.randn(lm.width, 10, generator=torch.Generator().manual_seed(0))
    edited = base.drafting(Patch({lm.name(4, lm.architecture.down): LowRank(deltas / rows.norm(), rows)}))
    shares = WeightChange(differences(edited, base), base, lm.device).read(4, keys)
    assert shares[:10].min() > 0.95
    assert shares[10:].max() < 0.3
