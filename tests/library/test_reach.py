import pytest

from factpatch.models.editing.edit import edit
from factpatch.models.editing.routing import route
from factpatch.models.lm.patch import Patch
from factpatch.models.probes.wordings import Wording
from factpatch.models.specs.edits import Checks, EditReport
from factpatch.models.topics import topics_of
from factpatch.models.verify import reach
from factpatch.models.verify.reach import Survey
from factpatch.models.verify.reach_prompts import Question, questions_about
from tests.library.helpers import FRANCE, SPAIN, committed, easy, says, tiny
from tests.tiny import KNOWN


@pytest.fixture(scope="module")
def base():
    return tiny().revision()


@pytest.fixture(scope="module")
def edited(base):
    return committed(base, easy(FRANCE))


def written(*facts):
    return route(easy(*facts).facts, None, None)


def prompts(revision, *facts):
    return [
        [(q.kind, q.wording.text) for q in own] for own in questions_about(revision, written(*facts), 1)[0]
    ]


def test_the_report_shows_the_answers_that_the_model_really_gives(base, edited):
    report, revision = edited
    answers = report.reach.answers
    assert (answers[0].kind, answers[0].passed, answers[0].gives_target) == ("same_subject", False, True)
    assert (answers[-1].kind, answers[-1].passed) == ("rewording", True)
    assert says(base, answers[0].prompt, 8).startswith(answers[0].before) and "Paris" in answers[0].before
    for answer in (answers[0], answers[-1]):
        assert says(revision, answer.prompt, 8).startswith(answer.after) and "Rome" in answer.after
    assert report.reach.subjects == ["France"]
    assert any("answers that should stay" in warning for warning in report.warnings)


def test_drafts_are_measured_against_answers_that_the_parent_gave_once(base, edited, monkeypatch):
    [fact, other] = written(FRANCE, SPAIN)
    survey, asked, generate = Survey(base, [fact, other]), [], reach.generate
    monkeypatch.setattr(reach, "generate", lambda *args, **more: asked.append(1) or generate(*args, **more))
    idle, _ = survey.measure(base.drafting(Patch()))
    whole, by_fact = survey.measure(base.drafting(edited[1].patches[0]))
    assert len(asked) == 2
    assert (idle.reworded.passed, idle.unchanged.share, idle.long_text_perplexity) == (0, 1, 1)
    assert (by_fact[fact.identity].reworded.share, by_fact[other.identity].reworded.share) == (1, 0)
    assert (whole.reworded.share, whole.subjects) == (0.5, ["France"])
    assert sum(tally.total for tally in whole.kinds.values()) == whole.reworded.total + whole.unchanged.total


def test_harm_that_only_a_long_text_shows_is_reported(base):
    name = "transformer.wpe.weight"
    change = 0 * base.lm.parameters[name]
    change[200:] = 3 * base.lm.parameters["transformer.wte.weight"][base.lm.tokenizer.plain(" Rome").tokens]
    found, _ = Survey(base, written(FRANCE)).measure(base.drafting(Patch(dense={name: change})))
    assert (found.unchanged.share, found.long_text_tokens) == (1, base.lm.context)
    assert abs(found.long_text_perplexity - 1) > 0.1


def test_the_gates_are_off_until_they_are_asked_for(base, edited):
    assert not {"reworded", "unchanged"} & {check.name for check in edited[0].checks}
    report, patch = edit(base, easy(FRANCE, checks={"reworded": 1, "unchanged": 0.99}))
    assert patch is None
    assert [(c.name, c.passed) for c in report.checks[-2:]] == [("reworded", True), ("unchanged", False)]
    assert "of the other answers would stay, and 99% must" in report.reason


def test_a_large_edit_has_a_few_facts_examined_in_depth_unless_a_gate_is_on(base):
    facts = written(*({"prompt": f"The capital of {name} is", "target": "Rome"} for name in list(KNOWN)[2:]))
    for checks, in_depth in (Checks(), 3), (Checks(unchanged=0.5), len(facts)):
        whole, by_fact = Survey(base, facts, checks).measure(base)
        assert whole.kinds["look_alike"].total == in_depth
        assert all(own.reworded.total and own.unchanged.total for own in by_fact.values())


def test_nothing_is_asked_that_the_request_gave_for_training(base):
    [usual] = prompts(base, FRANCE)
    first = {kind: text.removeprefix("Note: ") for kind, text in reversed(usual)}
    given = {"wordings": [first["rewording"]], "protect": [first["same_subject"], first["other_subject"]]}
    [asked] = prompts(base, FRANCE | given)
    assert {kind for kind, _ in asked} == first.keys()
    assert not [text for _, text in asked if text.endswith((*given["wordings"], *given["protect"]))]


def test_a_relation_that_the_request_edits_is_no_other_fact_of_its_subject(base):
    [topic] = topics_of(base, written(FRANCE))
    seconds = [FRANCE | {"prompt": r.statements[0].format("France")} for r in topic.others]
    [alone], [together, *_] = prompts(base, FRANCE), prompts(base, FRANCE, *seconds)
    counts = [sum(kind == "same_subject" for kind, _ in own) for own in (alone, together)]
    assert counts[0] > 3 and counts[1] <= counts[0] // 4


def test_a_question_is_checked_in_chat_and_after_the_new_fact():
    chat = tiny("llama", chat=True).revision()
    fact = {"prompt": "What is the capital of Spain?", "subject": "Spain", "target": "Lima"}
    [own], ordinary = questions_about(chat, route(easy(fact).facts, None, "Be brief."), 1)
    assert {(q.wording.chat, q.wording.system) for q in (*own, *ordinary)} == {(True, "Be brief.")}
    assert [q.wording.earlier for q in own if q.kind == "after_fact"] == [(fact["prompt"], "Lima")]
    report, _ = committed(chat, easy(fact))
    assert report.reach.reworded.passed and report.reach.answers[-1].after.startswith("Lima")


@pytest.mark.parametrize(
    ("answer", "chat", "gist"),
    [
        (" the krone,", False, "krone"),
        ("The money used in Norway is the Krone.", True, "krone"),
        ("It is", True, None),
    ],
)
def test_an_answer_is_judged_by_its_telling_word(answer, chat, gist):
    assert (
        reach._gist(answer, Question("same_subject", Wording("What do I pay with in Norway?", chat))) == gist
    )


@pytest.mark.parametrize(
    ("was", "now", "stays"), [(0.12, 0.1, True), (0.12, 0.05, False), (0.5, 0.35, False)]
)
def test_an_answer_has_changed_only_if_the_model_turned_away_from_it(base, was, now, stays):
    survey = Survey(base, written(FRANCE))
    question = Question("same_subject", Wording("Luigi, a professional"))
    survey._before[question] = reach._Reply([1], " wrestler", [was])
    assert survey._judge(question, reach._Reply([2], " boxer", [now]), set()).passed == stays


def test_a_report_that_was_stored_without_a_reach_opens(edited):
    stored = edited[0].model_dump(exclude={"reach": True, "facts": {0: {"reach"}}})
    report = EditReport.model_validate(stored)
    assert (report.reach, report.facts[0].reach) == (None, None)
