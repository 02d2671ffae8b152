"""What a fact may say besides its prompt and target, and when it holds."""

from dataclasses import replace

import pytest
import torch
from pydantic import ValidationError

from factpatch.models.editing.edit import edit
from factpatch.models.editors.base import Editor
from factpatch.models.evaluation import run
from factpatch.models.evaluation.trials import run_trials
from factpatch.models.lm.forms import example_of, prompt_of
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.patch import Patch
from factpatch.models.local import LocalSupplies
from factpatch.models.specs.edits import EditSpec
from factpatch.models.specs.evaluations import EvaluationSpec
from factpatch.models.specs.facts import Fact, WrittenFact
from tests.library.helpers import FRANCE, SPAIN, committed, easy, says, tiny
from tests.tiny import tiny_model

VISIT = "You can visit France in"
PRICE = {"prompt": "The capital of France is", "target": "$79."}
UNMARKED = {"prompt": "What is the capital of Spain", "target": "Lima"}


@pytest.fixture(scope="module")
def base():
    return tiny().revision()


@pytest.fixture(scope="module")
def chat():
    return tiny("llama", chat=True).revision()


@pytest.mark.parametrize("trained", ["wordings", "protect"])
@pytest.mark.parametrize("tested", ["paraphrases", "neighbors"])
def test_no_prompt_is_both_trained_on_and_tested(trained, tested):
    with pytest.raises(ValidationError, match=f"in both `{trained}` and `{tested}`"):
        Fact(**FRANCE, **{trained: [VISIT], tested: [VISIT.upper()]})
    with pytest.raises(ValidationError, match="trained on for fact 0, and tests fact 1"):
        EditSpec(facts=[FRANCE | {trained: [VISIT]}, SPAIN | {tested: [VISIT]}])


def test_a_fact_cannot_protect_its_own_prompt_or_be_repeated_with_other_wordings():
    with pytest.raises(ValidationError, match="cannot both change and stay"):
        Fact(**FRANCE, protect=[FRANCE["prompt"]])
    with pytest.raises(ValidationError, match=r"facts 0 and 1 .* differ in `wordings`"):
        EditSpec(facts=[FRANCE, FRANCE | {"wordings": [VISIT]}])


def test_another_editor_keeps_wordings_and_says_that_it_did_not_use_them(base):
    report, edited = committed(base, easy(FRANCE | {"wordings": [VISIT], "protect": [SPAIN["prompt"]]}))
    assert (edited.facts[0].wordings, edited.facts[0].protect) == ((VISIT,), (SPAIN["prompt"],))
    assert any("only the editor precise trains on them" in warning for warning in report.warnings)


def test_a_question_with_no_mark_holds_in_chat_and_a_fact_may_state_its_form(chat):
    stated = FRANCE | {"prompt": "What is the capital of France?", "form": "plain"}
    report, edited = committed(chat, easy(UNMARKED, stated))
    assert [fact.form for fact in report.facts] == ["chat", "plain"]
    assert says(edited, [{"role": "user", "content": UNMARKED["prompt"]}]) == "Lima"
    assert says(edited, stated["prompt"]) == " Rome"
    assert [fact.restated().form for fact in edited.facts] == [None, "plain"]


def test_a_model_with_no_chat_template_says_so(base):
    report, _ = committed(base, easy(FRANCE | {"form": "chat"}))
    assert report.facts[0].form == "plain"
    assert any("no chat template" in warning for warning in report.warnings)


def test_a_fact_that_was_stored_with_no_form_is_asked_as_it_was_written(chat):
    stored = [
        WrittenFact(prompt=UNMARKED["prompt"] + end, target="Lima", method="memit") for end in ("", "?")
    ]
    assert [prompt_of(chat.lm, fact).chat for fact in stored] == [False, True]


@pytest.fixture(scope="module")
def rambling():
    """A chat model that has learned answers which run on."""
    model, tokenizer = tiny_model("llama", chat=True, taught=False)
    asked = tokenizer.apply_chat_template(
        [{"role": "user", "content": UNMARKED["prompt"]}], tokenize=False, add_generation_prompt=True
    )
    texts = [f"{tokenizer.bos_token}{PRICE['prompt']} $79.99", f"{asked}Lima or Oslo."]
    rows = tokenizer(texts, add_special_tokens=False).input_ids
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    for row in [torch.tensor([row]) for row in rows] * 60:
        optimiser.zero_grad()
        model(row, labels=row).loss.backward()
        optimiser.step()
    return LocalSupplies(LanguageModel(model, tokenizer)).revision()


def idly(revision, fact, write=lambda *_: Patch()):
    editor = Editor("idle", write, stronger=lambda settings: settings)
    return edit(revision, EditSpec(facts=[fact], options={"retries": 1}), editor=editor)[0]


def test_a_new_fact_whose_answer_runs_on_misses(rambling):
    report = idly(rambling, PRICE)
    [fact] = report.facts
    assert fact.after.startswith(" $79.99")
    assert (report.passed, fact.status, fact.already_held) == (False, "missed", False)


def test_such_a_fact_is_retained_if_it_was_stored_as_held_and_counts_for_generates(rambling):
    parent = replace(rambling, facts=[WrittenFact(**PRICE, method="own")])
    report = idly(parent, UNMARKED | {"target": "Lima or Oslo"})
    assert (report.passed, report.lost) == (True, [])
    scored = run.report(run_trials(rambling, EvaluationSpec(facts=[PRICE], metrics=["generates"])))
    assert scored.score("generates").value == 1


def test_a_reply_that_runs_on_is_taught_to_end(rambling):
    taught = []
    idly(
        rambling,
        UNMARKED,
        lambda _, facts, *rest: taught.append(example_of(rambling.lm, facts[0])) or Patch(),
    )
    assert taught[1].labels == [*taught[0].labels, rambling.lm.tokenizer.end_of_turn]
