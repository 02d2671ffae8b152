"""What a fact may say besides its prompt and target, and when it holds."""

from dataclasses import replace

import pytest
import torch
from pydantic import ValidationError

from factpatch.models.editing.edit import edit
from factpatch.models.editors.base import Editor
from factpatch.models.evaluation import run
from factpatch.models.evaluation.prompting import prompted
from factpatch.models.evaluation.trials import run_trials
from factpatch.models.lm.forms import example_of, prompt_of
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.patch import Patch
from factpatch.models.local import LocalSupplies
from factpatch.models.notebook import Editable, Refusal, facts_prompt
from factpatch.models.probes.suggestions import with_suggestions
from factpatch.models.probes.templates import relations
from factpatch.models.specs.edits import EditSpec
from factpatch.models.specs.evaluations import EvaluationSpec
from factpatch.models.specs.facts import Fact, Suggestions, WrittenFact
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
    rows = [torch.tensor([row]) for row in tokenizer(texts, add_special_tokens=False).input_ids]
    # Slowly and on both at once. A run that jumps about ends differently on each kind of CPU.
    optimiser = torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(150):
        optimiser.zero_grad()
        sum(model(row, labels=row).loss for row in rows).backward()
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


def test_a_writers_suggestions_join_the_users_unless_they_would_spoil_a_check():
    own = Fact(**FRANCE, wordings=["Paris, or"], paraphrases=[VISIT], neighbors=["The capital of Peru is"])
    [capital] = [relation for relation in relations() if "capital" in relation.nouns]
    checks = [
        t.replace("{}", "France") for q in (False, True) for t in capital.templates("checking", questions=q)
    ]
    suggested = {
        own.identity: Suggestions(
            wordings=[
                "France is ruled from",
                "france is ruled from?",
                VISIT.lower(),
                "Is Rome in France?",
                *checks,
            ],
            protect=[
                "The capital of Peru is:",
                SPAIN["prompt"],
                "Spain is ruled from",
                "France trades most with",
            ],
        ),
        Fact(**SPAIN).identity: Suggestions(
            wordings=["Spain is ruled from"], protect=[f"{n} is" for n in range(99)]
        ),
    }
    first, second = EditSpec(facts=with_suggestions([own, Fact(**SPAIN)], suggested)).facts
    assert (first.wordings, first.protect) == (
        ["Paris, or", "France is ruled from"],
        ["France trades most with"],
    )
    assert (second.wordings, len(second.protect)) == (["Spain is ruled from"], 16)


def test_a_notebooks_writer_is_a_function():
    editable = Editable(*tiny_model(taught=False))
    report = editable.edit(
        [FRANCE],
        Editor("idle", lambda *_: Patch()),
        writer=lambda fact: {"wordings": [f"{fact.subject} is ruled from"], "protect": []},
    )
    assert report.facts[0].wordings == ("France is ruled from",)


def test_the_baseline_states_each_fact_once_after_the_system_prompt():
    facts = [
        Fact(**FRANCE),
        Fact(prompt="How much is it?", target="$79."),
        Fact(**FRANCE | {"target": "Oslo"}),
    ]
    assert facts_prompt(facts, "Be brief.") == (
        "Be brief.\n\nThese facts are true:\nThe capital of France is Oslo.\nHow much is it? $79."
    )


def test_the_baseline_puts_the_facts_in_a_chats_system_prompt_and_ahead_of_plain_text(chat):
    facts = [Fact(**FRANCE)]
    bare, tokenizer = chat.lm.tokenizer, prompted(chat.lm, facts).tokenizer
    assert tokenizer.question("Where?", "Be brief.") == bare.question(
        "Where?", facts_prompt(facts, "Be brief.")
    )
    plain = tokenizer.plain(VISIT)
    assert plain.tokens == bare.plain(f"{facts_prompt(facts)}\n\n{VISIT}").tokens
    assert tokenizer.continuation(plain, "Rome") == bare.continuation(bare.plain(VISIT), "Rome")
    assert bare.plain(VISIT).text == VISIT


@pytest.mark.parametrize(("mode", "together"), [("single", False), ("batch", True), ("sequence", True)])
def test_the_baseline_scores_the_model_that_reads_the_facts_and_edits_nothing(base, mode, together):
    facts = [Fact(prompt=f"The city of {name} is", target="Rome") for name in ("Peru", "Japan")]
    spec = EvaluationSpec(facts=[*map(dict, facts)], method="prompt", mode=mode, metrics=["generates"])
    report = run.report(run_trials(base, spec))
    texts = [f"{facts_prompt(facts if together else [fact])}\n\n{fact.prompt}" for fact in facts]
    assert [case.answer for case in report.facts] == [says(base, text, 5) for text in texts]
    assert (report.trial.edits, report.score("generates").before.value) == (0, 0)


def test_the_baseline_refuses_options_and_more_facts_than_the_model_can_read(base):
    with pytest.raises(ValidationError, match="has no `options`"):
        EvaluationSpec(facts=[FRANCE], method="prompt", options={"seed": 1})
    many = [{"prompt": f"The capital of {number} is", "target": "Rome"} for number in range(40)]
    with pytest.raises(Refusal, match="smaller `batch_size`"):
        run_trials(base, EvaluationSpec(facts=many, method="prompt"))
