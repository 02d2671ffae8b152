import math

import pytest
import torch

from factpatch.models.editing.edit import edit
from factpatch.models.editors import memit
from factpatch.models.editors.base import Editor
from factpatch.models.editors.locate_edit import update
from factpatch.models.lm.patch import Patch
from factpatch.models.progress import silent
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.edits import Checks, EditSpec
from factpatch.models.specs.facts import Fact
from factpatch.models.verify import side_effects
from tests.library.helpers import FRANCE, SPAIN, TOWER, committed, easy, same_weights, says, snapshot, tiny
from tests.tiny import EASY, EASY_OPTIONS

ROME = {key: value for key, value in EASY_OPTIONS.items() if key != "layers"} | {"layer": 1}


@pytest.fixture(scope="module")
def base():
    return tiny().revision()


@pytest.fixture(scope="module")
def chat():
    return tiny("llama", chat=True).revision()


def failed(report):
    return [check.name for check in report.checks if not check.passed]


@pytest.mark.parametrize(("method", "options"), [("memit", EASY_OPTIONS), ("rome", ROME)])
def test_facts_show_in_generation(base, method, options):
    spec = EditSpec(facts=[FRANCE, SPAIN], method=method, options=options, checks=EASY["checks"])
    report, edited = committed(base, spec)
    assert [(f.before.split(".")[0], f.status) for f in report.facts] == [
        (" Paris", "held"),
        (" Madrid", "held"),
    ]
    assert [says(edited, fact["prompt"]) for fact in (FRANCE, SPAIN)] == [" Rome", " Oslo"]
    assert says(base, FRANCE["prompt"]) == " Paris"
    assert report.options[method]["preservation"] == 20
    assert report.versions["torch"] == torch.__version__


def test_paraphrases_and_neighbours_are_scored_but_never_trained_on(base):
    extras = {
        "paraphrases": ["You can visit France in", "The city of Peru is"],
        "neighbors": ["The capital of Peru is"],
    }
    bare, bare_patch = edit(base, easy(FRANCE))
    scored, scored_patch = edit(base, easy(FRANCE | extras))
    assert scored_patch.digest == bare_patch.digest
    assert (scored.generalisation, scored.locality) == (0.5, 1.0)
    assert (scored.facts[0].paraphrases.passed, scored.facts[0].paraphrases.total) == (1, 2)
    assert bare.generalisation is None


def test_a_target_that_the_model_gives_already_is_reported_as_such(base):
    report, _ = committed(base, easy(FRANCE | {"target": "Paris"}, SPAIN, SPAIN | {"ref": "again"}))
    assert [fact.already_held for fact in report.facts] == [True, False, False]
    assert (report.counts.held, report.counts.already_held, report.facts[2].ref) == (3, 1, "again")


def test_an_overwrite_holds_and_earlier_facts_stay(base):
    _, first = committed(base, easy(FRANCE, SPAIN))
    report, second = committed(first, easy(FRANCE | {"target": "Cairo"}))
    assert (says(second, FRANCE["prompt"]), says(second, SPAIN["prompt"])) == (" Cairo", " Oslo")
    assert {check.name: check.value for check in report.checks}["retained"] == 1


def test_a_tiny_clamp_is_rejected(base):
    report, patch = edit(base, easy(FRANCE, options={"clamp": 0.001}))
    assert (patch, failed(report), report.facts[0].status) == (None, ["held"], "missed")
    assert "Only 0% of the facts hold" in report.reason


def test_a_miss_is_refined_but_not_in_the_published_profile_or_without_retries(base):
    weak = {"preservation": 1500, "stop_loss": 1.0, "contexts": 3, "steps": 20}
    published, _ = edit(base, easy(FRANCE, options=weak | {"profile": "published"}))
    default, patch = edit(base, easy(FRANCE, options=weak))
    once, _ = edit(base, easy(FRANCE, options=weak | {"retries": 0}))
    assert (published.passed, once.passed, default.passed) == (False, False, True)
    assert len(patch.sites) > 1


def test_a_nan_in_delta_is_rejected(base, monkeypatch):
    monkeypatch.setattr(
        update, "search", lambda lm, goals, *_: [torch.full((1, lm.width), math.nan)] * len(goals)
    )
    before = snapshot(base.load())
    report, patch = edit(base, easy(FRANCE, checks={"held": None}))
    assert (patch, failed(report)) == (None, ["finite"])
    assert same_weights(base.lm, before)


def test_a_destructive_patch_is_rejected_by_every_gate(base):
    _, parent = committed(base, easy(SPAIN))
    name = "transformer.ln_f.weight"
    wrecker = Editor("wrecker", lambda revision, *_: Patch(dense={name: -30 * revision.lm.parameters[name]}))
    report, patch = edit(parent, EditSpec(facts=[FRANCE], checks=Checks()), editor=wrecker)
    assert (patch, failed(report)) == (None, ["held", "perplexity", "base_perplexity", "retained"])
    assert report.checks[2].limit == pytest.approx(1.0502)
    assert [fact.prompt for fact in report.lost] == [SPAIN["prompt"]]


def test_running_out_of_memory_at_the_third_layer_changes_nothing(base, monkeypatch):
    spec, before, update = (
        easy(FRANCE, options={"layers": [0, 1, 2]}),
        snapshot(base.load()),
        memit.solve_key_factor,
    )

    def starved(revision, settings, subjects, layer, *rest, **more):
        if layer == 2:
            assert not same_weights(base.lm, before)
            raise torch.OutOfMemoryError
        return update(revision, settings, subjects, layer, *rest, **more)

    with monkeypatch.context() as patched, pytest.raises(torch.OutOfMemoryError):
        patched.setattr(memit, "solve_key_factor", starved)
        edit(base, spec)
    assert same_weights(base.lm, before)
    committed(base, easy(FRANCE))


def test_editing_one_model_leaves_no_trace_in_the_next(base):
    spec = easy(FRANCE, options={"steps": 2, "profile": "published"}, checks={"held": None})
    _, fresh = edit(tiny(taught=False).revision(), spec)
    _, other = edit(base, spec)
    _, later = edit(tiny(taught=False).revision(), spec)
    assert later.digest == fresh.digest != other.digest


def test_a_prompt_that_fits_only_without_prefixes_is_edited_and_a_longer_one_refused(base):
    committed(base, easy(FRANCE | {"prompt": "The" + " city" * 251 + " of France is"}))
    with pytest.raises(Refusal, match="Fact 1 has 257 tokens, and the model reads 256"):
        edit(base, easy(SPAIN, FRANCE | {"prompt": "The" + " city" * 252 + " of France is"}))


def test_a_missing_layer_or_subject_is_refused_by_name(base):
    with pytest.raises(Refusal, match="no layer 4"):
        edit(base, easy(FRANCE, options={"layers": [4]}))
    with pytest.raises(Refusal, match="Fact 1 has no subject"):
        edit(base, easy(FRANCE, {"prompt": "the largest city is", "target": "Rome"}))


def test_a_question_holds_through_chat_with_and_without_a_system_prompt(chat):
    question = "What is the capital of Spain?"
    report, edited = committed(
        chat, easy({"prompt": question, "target": "Lima"}, TOWER, system_prompt="You can visit")
    )
    assert [(f.form, f.subject, f.subject_inferred) for f in report.facts] == [
        ("chat", "Spain", True),
        ("plain", "Eiffel Tower", False),
    ]
    user = {"role": "user", "content": question}
    assert says(chat, [user]) == "Madrid"
    for system in (
        [],
        [{"role": "system", "content": "You can visit"}],
        [{"role": "system", "content": "Be brief."}],
    ):
        assert says(edited, [*system, user]) == "Lima"


def test_auto_routes_each_fact_within_one_patch(chat):
    passage = "Rome Oslo Lima Cairo Tokyo Berlin Madrid London Paris capital of the largest city"
    facts = [
        FRANCE,
        {"prompt": "Which lies in Japan?", "target": passage},
        {"prompt": "the city has its", "target": "Oslo"},
    ]
    options = {"memit": EASY_OPTIONS, "unke": {"steps": 2, "block_steps": 2}, "profile": "published"}
    report, patch = edit(chat, EditSpec(facts=facts, options=options, checks=EASY["checks"] | {"held": None}))
    assert [fact.method for fact in report.facts] == ["memit", "unke", "unke"]
    assert patch.low_rank and patch.dense
    assert report.options.keys() == {"memit", "unke"}


def test_neighbours_are_asked_under_their_facts_own_system_prompt(chat, monkeypatch):
    monkeypatch.setattr(side_effects, "generate", lambda lm, jobs, **_: [job.prompt for job in jobs])
    question = "What is the capital of Peru?"
    facts = [Fact(**FRANCE, neighbors=[question], system_prompt=own) for own in ("You can visit", None)]
    assert side_effects.neighbor_answers(chat.lm, facts, "Be brief.", silent) == [
        chat.lm.tokenizer.question(question, system).tokens for system in ("You can visit", "Be brief.")
    ]
