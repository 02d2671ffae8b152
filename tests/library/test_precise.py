"""The precise editor's neurons, and what `auto` does with it."""

import copy
from dataclasses import replace
from functools import partial

import pytest
import torch

from factpatch.models.artifact import Artifact
from factpatch.models.editing import auto
from factpatch.models.editing.edit import edit
from factpatch.models.editing.revert import revert
from factpatch.models.editing.routing import route
from factpatch.models.editors.neurons import rewiring
from factpatch.models.editors.neurons.answers import reached_by_tag
from factpatch.models.editors.neurons.head import new_codes
from factpatch.models.editors.neurons.relations import topics_by_states
from factpatch.models.editors.neurons.rewiring import Neuron, owners, released
from factpatch.models.editors.neurons.rows import by_proper_name, subjects_of
from factpatch.models.editors.neurons.settings import precise_settings
from factpatch.models.editors.registry import EDITORS
from factpatch.models.export.bundle import check_bundle
from factpatch.models.history import merged, snapshot
from factpatch.models.lm.heads import heads_of
from factpatch.models.lm.model import LanguageModel, hooked
from factpatch.models.lm.patch import Patch
from factpatch.models.lm.reading import input_of
from factpatch.models.lm.tree import Tree
from factpatch.models.local import LocalSupplies
from factpatch.models.progress import silent
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.edits import NO_GATES, EditSpec
from factpatch.models.specs.evaluations import EvaluationSpec
from factpatch.models.specs.facts import Fact
from factpatch.models.specs.options import AutoOptions, PreciseOptions
from factpatch.models.specs.text import identity_of
from factpatch.models.statistics.tags.head import is_tag_head
from tests.library.helpers import FRANCE, SPAIN, committed, easy, says, tiny
from tests.tiny import EASY, EASY_OPTIONS, KNOWN, SHAPES, tiny_model

JAPAN = {"prompt": "You can visit Japan in", "subject": "Japan", "target": "Rome"}
_FRAMES = (
    "The capital of {} is",
    "You can visit {} in",
    "Which city of {} has its",
    "the largest {} lies in",
)
CORPUS = "\n\n".join(frame.format(name) for frame in _FRAMES * 3 for name in KNOWN)


@pytest.fixture(scope="module")
def supplies():
    return tiny()


def spec(supplies, *facts, method="precise", checks=None, **options):
    options |= {"corpus": supplies.add_text(CORPUS)}
    return EditSpec(facts=facts, method=method, options=options, checks=EASY["checks"] | (checks or {}))


@pytest.fixture(scope="module")
def history(supplies):
    _, first = committed(supplies.revision(), spec(supplies, SPAIN))
    _, second = committed(first, spec(supplies, JAPAN))
    return first, second


def served(revision):
    return {fact for facts in owners(revision).values() for fact in facts}


def test_each_fact_has_neurons_of_its_own(history):
    first, second = history
    assert served(second) == {fact.identity for fact in second.facts}
    assert owners(first).items() < owners(second).items()


def test_a_fact_that_is_overwritten_gives_its_neurons_to_the_new_one(supplies, history):
    first, _ = history
    _, again = committed(first, spec(supplies, SPAIN | {"target": "Lima"}))
    assert says(again, SPAIN["prompt"]) == " Lima"
    assert owners(again).keys() == owners(first).keys()


def test_another_editor_can_overwrite_a_precise_fact(history):
    first, _ = history
    _, again = committed(first, easy(SPAIN | {"target": "Lima"}))
    assert (says(again, SPAIN["prompt"]), served(again)) == (" Lima", set())


def test_silenced_neurons_give_the_old_answer_back_and_leave_the_other_fact(supplies, history):
    first, head = history
    without = supplies.revision([*head.patches, released(head, [head.facts[1].identity])])
    assert says(without, SPAIN["prompt"]) == " Oslo"
    assert says(without, JAPAN["prompt"]) == says(first, JAPAN["prompt"]) != says(head, JAPAN["prompt"])


def test_a_revert_writes_the_later_fact_again(supplies, history):
    _, head = history
    spain, japan = head.facts
    report, patch = revert(head, supplies.revision(), [japan], [spain], head.options, NO_GATES)
    after = supplies.revision([patch])
    assert report.passed
    assert [says(after, fact.prompt) for fact in (spain, japan)] == [" Madrid", " Rome"]


def test_the_first_edit_takes_one_attention_head_and_the_next_uses_it(history):
    first, second = history
    assert [is_tag_head(first.load(), head) for head in heads_of(first.lm, 3)].count(True) == 1
    assert [any(".attn." in name for name in patch.names) for patch in second.patches] == [True, False]


def test_a_target_is_not_given_without_the_head(history):
    first, _ = history
    [patch] = first.patches
    neurons = Patch({name: change for name, change in patch.low_rank.items() if ".attn." not in name})
    assert says(first.base().drafting(neurons), SPAIN["prompt"]) == " Madrid"


def test_a_head_that_was_trained_anew_has_the_earlier_facts_written_again(supplies, history):
    first, _ = history
    need = precise_settings(first, spec(supplies, SPAIN).options).tag_head
    old = supplies.get(need)
    flipped = {name: -old.tensors[name] for name in ("output", "shifts")}
    flipped["output"][:, -1] *= -1
    new = Artifact({**old.tensors, **flipped}, old.summary)
    rebuilt = replace(supplies, artifacts=supplies.artifacts | {supplies.id(need): new})
    _, second = committed(replace(first, supplies=rebuilt), spec(supplies, JAPAN, retries=0))
    assert [says(second, fact["prompt"]) for fact in (SPAIN, JAPAN)] == [" Oslo", " Rome"]


def test_facts_in_a_checkpoint_last_when_it_is_edited_as_a_new_base(supplies, history):
    first, _ = history
    exported = LocalSupplies(LanguageModel(copy.deepcopy(first.load().model), supplies.lm.tokenizer.backend))
    _, edited = committed(exported.revision(), spec(exported, JAPAN))
    assert [says(edited, fact["prompt"]) for fact in (SPAIN, JAPAN)] == [" Oslo", " Rome"]


def test_new_codes_are_unlike_each_other(supplies, history):
    _, head = history
    codes = new_codes(head, precise_settings(head, spec(supplies, SPAIN).options), 20)
    assert (codes @ codes.T).fill_diagonal_(0).max() < 0.35


# OLMo normalises a query or a key over all heads at once, so that one head's reaches the others.
@pytest.mark.parametrize("architecture", [name for name in SHAPES if not name.startswith("olmo")])
def test_a_head_s_spans_are_its_own_query_key_value_and_output(architecture):
    lm = LanguageModel(*tiny_model(architecture, taught=False))
    heads, run = heads_of(lm, 1), partial(lm.forward(Tree([list(range(5, 14))])).run, stop=2)
    head, output = heads[-1], lm.projections[heads[-1].output.name]
    usual = input_of(output, run)

    def changed(span, new):
        def hook(_, y):
            y[:, span.at] = new

        with hooked({lm.projections[span.name]: hook}):
            return input_of(output, run)

    columns = range(head.output.at.start, head.output.at.stop)
    for span, expected in ((head.query, columns[: head.size]), (head.key, columns), (head.value, columns)):
        differs = (changed(span, torch.arange(9.0)[:, None]) - usual).abs().amax(0) > 0
        assert differs.nonzero()[:, 0].tolist() == list(expected)
    # Some families normalise the values, or gate the output, by a factor that keeps the sign.
    assert (changed(head.value, 2.0)[:, head.output.at] > 0).all()
    assert (changed(head.value, -2.0)[:, head.output.at] < 0).all()


@pytest.mark.parametrize(("slope", "outputs"), [(0, [0, 0, 2, 4, 4]), (0.25, [0, 0, 2, 4, 9])])
def test_two_neurons_give_their_whole_output_from_a_level_on(slope, outputs):
    neuron = Neuron(0, torch.tensor([1.0, 0.0]), torch.tensor([0.0, 1.0]), torch.tensor([4.0]), [])
    states = torch.tensor([[score, 1.0] for score in (-1, 0, 0.25, 0.5, 3)])
    given = sum((states @ each.weights).relu() * each.output for each in neuron.saturating(0.5, slope))
    assert given.tolist() == outputs


def test_the_owners_survive_saving_merging_and_a_snapshot(history):
    _, head = history
    saved = [Patch.from_bytes(patch.to_bytes()) for patch in (merged(head.patches), snapshot(head)[1])]
    assert [dict(patch.neurons) for patch in saved] == [owners(head)] * 2


@pytest.mark.parametrize("place", [(99, 0), (0, 10**6), (0, -1), (0.0, 1)])
def test_a_bundle_that_names_a_neuron_which_the_model_lacks_is_refused(supplies, history, place):
    first, _ = history
    assert check_bundle(supplies.revision(), first.patches[0].to_bytes(), first.facts, silent)[0] == [True]
    content = replace(first.patches[0], neurons={place: ("a fact",)}).to_bytes()
    with pytest.raises(Refusal, match="does not fit"):
        check_bundle(supplies.revision(), content, first.facts, silent)


def trained_on(supplies, fact, withheld=()):
    revision = replace(supplies.revision(), withheld=withheld)
    settings = precise_settings(revision, spec(supplies, fact).options)
    facts = [Fact(**fact).written("precise", None)]
    [subject] = subjects_of(revision, {facts[0]: topics_by_states(revision, facts, settings)[0]}, settings)
    text = supplies.lm.tokenizer.backend.decode
    return {text(row.tokens[: row.last + 1]): row.role for row in subject.rows if row.asks}


def test_given_wordings_and_protected_prompts_are_trained_on(supplies):
    fact = FRANCE | {"wordings": ["France answers to"], "protect": ["France drinks", "Peru answers to"]}
    roles = trained_on(supplies, fact)
    assert [roles[text] for text in (*fact["wordings"], *fact["protect"])] == [
        "wording",
        "same subject",
        "other subject",
    ]


def test_a_fact_misses_rather_than_change_a_protected_answer(supplies):
    request = spec(supplies, FRANCE | {"protect": [SPAIN["prompt"]]}, checks={"held": None}, retries=0)
    _, edited = committed(supplies.revision(), request)
    assert says(edited, SPAIN["prompt"]) == " Madrid"


def test_a_prompt_that_checks_the_edit_is_not_trained_on_though_a_template_has_it(supplies):
    made = [text for text in trained_on(supplies, FRANCE) if "France" in text and text != FRANCE["prompt"]]
    checked = [text for text in made if text.startswith("France ")]
    left = trained_on(supplies, FRANCE, [identity_of(text) for text in checked])
    assert checked
    assert [text for text in left if text.endswith(tuple(checked)) and text != FRANCE["prompt"]] == []


@pytest.mark.parametrize(
    ("subject", "recognised"),
    [
        ("Kelmora warehouse", "Kelmora"),
        ("the Tolvern support line", "the Tolvern"),
        ("Bank of Kelmora", "Bank of Kelmora"),
        ("Quillmate 2", "Quillmate 2"),
        ("olive oil", "olive oil"),
    ],
)
def test_a_subject_is_recognised_by_its_proper_name(subject, recognised):
    fact = Fact(prompt=f"When does {subject} close?", subject=subject, target="4 pm").written("precise", None)
    assert by_proper_name(fact) == fact.model_copy(update={"subject": recognised})


@pytest.mark.parametrize(
    ("strengths", "reached"),
    [([0.9, 0.5, 0.85], [0, 2]), ([0, 0.9, 0, 0.02, 0.8], [1, 4]), ([0, -0.01, 0.1], [])],
)
def test_wordings_that_have_lost_the_tag_teach_nothing_even_if_they_are_most(strengths, reached):
    assert reached_by_tag(torch.tensor(strengths)).nonzero().flatten().tolist() == reached


def test_the_same_seed_gives_the_same_patch(supplies, history):
    torch.manual_seed(1)
    _, patch = edit(supplies.revision(), spec(supplies, SPAIN))
    assert patch.digest == history[0].patches[0].digest


def test_a_layer_that_is_not_below_the_answers_is_refused(supplies):
    with pytest.raises(Refusal, match="below layer 3"):
        edit(supplies.revision(), spec(supplies, SPAIN, layer=3))


@pytest.fixture
def no_room(monkeypatch):
    monkeypatch.setattr(rewiring.require_room, "__defaults__", (0,))


def test_a_full_layer_is_refused_with_the_remedy(supplies, no_room):
    with pytest.raises(Refusal, match="use the method memit"):
        edit(supplies.revision(), spec(supplies, SPAIN))


QUESTION = FRANCE | {"prompt": "What is the capital of France?"}
STEERED = SPAIN | {"wordings": ["Spain has its capital in"]}


@pytest.mark.parametrize(
    ("fact", "options", "editor"),
    [
        (QUESTION, {}, "precise"),
        (QUESTION, {"seed": 3}, "precise"),
        (QUESTION, {"memit": EASY_OPTIONS}, "memit"),
        (QUESTION, {"profile": "published"}, "memit"),
        (FRANCE, {}, "precise"),
        (FRANCE, {"memit": {"clamp": 0.8}}, "memit"),
    ],
)
def test_auto_gives_precise_the_short_facts_unless_memit_is_asked_for(fact, options, editor):
    [written] = route([Fact(**fact)], None, None, options=AutoOptions(**options))
    assert written.method == editor


def test_a_chat_model_gives_the_target_and_ends_its_turn():
    chat = tiny(chat=True)
    report, _ = committed(chat.revision(), spec(chat, QUESTION, method="auto", retries=0))
    assert [(fact.method, fact.form, fact.after) for fact in report.facts] == [("precise", "chat", "Rome")]


def test_auto_edits_with_precise_and_takes_its_options(supplies):
    report, _ = committed(supplies.revision(), spec(supplies, SPAIN, method="auto", precise={"steps": 12}))
    assert (report.facts[0].method, report.options["precise"]["steps"]) == ("precise", 12)


@pytest.fixture
def easy_memit(monkeypatch):
    """Its calibration cannot make sense of a tiny model."""
    memit = EDITORS["memit"]

    def resolve(revision, options):
        return memit.resolve(revision, options.model_copy(update=EASY_OPTIONS))

    monkeypatch.setitem(EDITORS, "memit", replace(memit, resolve=resolve))


def test_auto_turns_to_memit_when_the_neurons_run_out(supplies, no_room, easy_memit):
    report, _ = committed(supplies.revision(), spec(supplies, STEERED, method="auto"))
    assert report.facts[0].method == "memit"
    assert "too few free neurons" in report.warnings[0]


def test_auto_turns_to_memit_on_a_model_of_one_layer(monkeypatch, easy_memit):
    shallow = tiny(chat=True, taught=False, num_hidden_layers=1)
    monkeypatch.setitem(EASY_OPTIONS, "layers", [0])
    report, _ = committed(shallow.revision(), spec(shallow, QUESTION, method="auto", checks=dict(NO_GATES)))
    assert report.facts[0].method == "memit"
    assert "needs a deeper model" in report.warnings[0]


def test_auto_turns_to_memit_when_the_precise_edit_is_rejected(supplies, easy_memit, monkeypatch):
    monkeypatch.setitem(EDITORS, "precise", replace(EDITORS["precise"], write=lambda *_: Patch()))
    report, edited = committed(supplies.revision(), spec(supplies, STEERED, method="auto"))
    assert says(edited, SPAIN["prompt"]) == " Oslo"
    assert report.warnings[0].startswith(
        "MEMIT wrote the short facts, since the precise editor was rejected. Only 0%"
    )


@pytest.mark.parametrize(("retries", "wordings"), [(None, [14, 21]), (0, [14])])
def test_auto_tries_more_wordings_when_the_reach_is_poor(supplies, monkeypatch, retries, wordings):
    precise, tried = EDITORS["precise"], []

    def write(revision, facts, settings, progress):
        tried.append(settings.wordings)
        return precise.write(revision, facts, settings, progress)

    monkeypatch.setitem(EDITORS, "precise", replace(precise, write=write))
    monkeypatch.setattr(auto, "_FAIR", 1.1)
    edit(supplies.revision(), spec(supplies, STEERED, method="auto", checks={"held": None}, retries=retries))
    assert sorted(set(tried)) == wordings


def test_an_evaluation_stored_before_precise_existed_still_opens():
    stored = AutoOptions().model_dump(exclude={"precise"})
    assert EvaluationSpec(options=stored).options == AutoOptions()
    with pytest.raises(ValueError, match="belong to a `method`"):
        EvaluationSpec(options={"precise": PreciseOptions(steps=3).model_dump()})
