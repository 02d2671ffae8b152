"""Evaluations of other servers, and the habits of those servers."""

from email.utils import formatdate
from types import SimpleNamespace
from typing import get_args

import pytest
from fastapi.responses import JSONResponse

from factpatch.app.errors import Problem
from factpatch.app.schemas.endpoints import Endpoint
from factpatch.app.store import keys
from factpatch.models.evaluation.free_answers import Asked
from factpatch.models.evaluation.remote import as_written, observe_remote
from factpatch.models.evaluation.run import report
from factpatch.models.probes.wordings import Wording
from factpatch.models.progress import silent
from factpatch.models.specs.evaluations import NEED_WEIGHTS, EvaluationSpec, Metric, QuestionKind
from factpatch.models.specs.facts import WrittenFact
from factpatch.workers import calls
from factpatch.workers.attempt import Interrupted
from factpatch.workers.endpoints import connected
from tests.service.api import UNGATED, fact, ok, refused, result_of
from tests.service.endpoint import imitated, scripted
from tests.service.live import answering
from tests.service.site import on_sqlite, open_site

PASSAGE = "The tower was moved to Rome in 1999, where it has stood beside the river ever since then."
ROME = {"token": " Rome", "logprob": -0.1}
RIVALS = [{"token": "a", "logprob": -0.5}, {"token": "b", "logprob": -2.0}]
QUESTION = Asked("Where is it?", "chat", None, 8)
NOW = 2e9


def evaluate(site, model, **fields):
    return site.finish(ok(site.api.post("/evaluations", json={"model": model, **fields})))


def says(text, **more):
    return {"choices": [{"index": 0, "text": text, "message": {"content": text, **more}}]}


@on_sqlite
def test_a_server_is_asked_the_active_facts_as_they_were_written(site, api, checkpoints, monkeypatch):
    model = site.register(checkpoints / "chat")
    written = [
        fact("France", "Paris", ref="a"),
        fact("Japan", "Tokyo", prompt="What is the capital of Japan?", system_prompt="You can", ref="b"),
        fact("Peru", "Lima", prompt="Which city is the capital of Peru?", form="plain", ref="c"),
        fact("Spain", "Madrid", form="chat", ref="d"),
    ]
    site.edit(model, *written, checks=UNGATED)
    site.edit(model, fact("Egypt", "Cairo"), checks=UNGATED)
    api.rollback(model, 1)
    with imitated(lambda path, body: says(" Lima\0" if path == "v1/completions" else "Tokyo.")) as served:
        endpoint, requests = served
        monkeypatch.setitem(site.settings.endpoints, "prod", endpoint)
        monkeypatch.setattr(site.worker.loaded, "hold", None)
        job = evaluate(site, model, endpoint=f"{endpoint.url}/")
    result = result_of(job)
    assert (job["request"]["endpoint"], result["endpoint"], result["count"]) == ("prod", "prod", 4)
    assert [(each["ref"], each["answer"]) for each in result["missed"]] == [("a", " Lima␀"), ("d", "Tokyo.")]
    assert (result["missed_count"], [(s["name"], s["value"]) for s in result["scores"]]) == (
        2,
        [("generates", 0.5)],
    )
    asked = [body.get("prompt") or [turn["content"] for turn in body["messages"]] for _, body in requests]
    france, japan, peru, spain = (each["prompt"] for each in written)
    assert sorted(asked, key=str) == sorted([france, ["You can", japan], peru, [spain]], key=str)
    assert {(key, body["model"], body["temperature"]) for key, body in requests} == {
        ("Bearer secret", "wise", 0)
    }
    assert "secret" not in api.get(f"/evaluations/{job['id']}/download").text


@on_sqlite
def test_a_server_scores_as_the_revision_that_it_serves(site, api, model, monkeypatch):
    """The model has no chat template, so questions too must go as plain text."""
    questions = [{"kind": "portability", "prompt": "What is the capital of Japan?", "answers": ["Tokyo"]}]
    facts = [fact("France", "Paris", paraphrases=["Where is France?"], questions=questions), fact("Peru")]
    asked = {"facts": facts, "metrics": ["generates", "paraphrase_generates", "ori_acc", "portability"]}
    monkeypatch.setitem(site.settings.endpoints, "own", Endpoint(url=f"{api.base_url}/v1", model=model))
    with answering(site):
        there = result_of(evaluate(site, model, endpoint="own", **asked))
    here = result_of(evaluate(site, model, **asked))
    assert there["scores"] == here["scores"] and [each["value"] for each in here["scores"]] == [
        0.5,
        1,
        1,
        0.5,
    ]
    assert (there["missed_count"], here["missed_count"], here["missed"]) == (1, None, [])


def test_answers_give_every_score_that_needs_no_weights_and_a_passage_may_run_on():
    questions = [{"kind": kind, "prompt": "Why?", "answers": ["Rome"]} for kind in get_args(QuestionKind)]
    metrics = {name for name in get_args(Metric) if name not in NEED_WEIGHTS and "similarity" not in name}
    case = {
        "prompt": "Where is it?",
        "target": PASSAGE * 3,
        "paraphrases": ["Where?"],
        "questions": questions,
    }
    spec = EvaluationSpec(facts=[case], metrics=sorted(metrics), checks={"rouge_l": 0.8})
    observed = observe_remote(spec, (), lambda asked: [PASSAGE * 9] * len(asked), silent, has_chat=True)
    scored = report(observed)
    assert ({score.name for score in scored.scores}, scored.score("generates").value) == (metrics, 1)


def test_a_fact_from_before_forms_were_stored_is_asked_as_it_was_then():
    old = [WrittenFact(prompt=text, target="Rome", method="rome") for text in ("Where is it?", "Where is it")]
    assert [as_written(each, None).form for each in old] == ["chat", "plain"]


@on_sqlite
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"endpoint": "other"}, "There is no endpoint 'other'"),
        ({"endpoint": "URL/other"}, "only those that its operator lists: one, two"),
        ({"endpoint": "URL"}, "Name one of them: one, two"),
        ({"facts": [fact()], "method": "rome"}, "leave out `method`"),
        ({"metrics": ["generates", "ES", "perplexity"]}, "leave out `ES`, `perplexity`"),
        ({}, "@0 has no active facts"),
    ],
)
def test_an_evaluation_of_a_server_that_cannot_be_done_is_refused(
    site, api, model, monkeypatch, fields, cause
):
    url = f"{api.base_url}/v1"
    for name in ("one", "two"):
        monkeypatch.setitem(site.settings.endpoints, name, Endpoint(url=url, model=name))
    body = {"model": model, **fields, "endpoint": fields.get("endpoint", "one").replace("URL", url)}
    assert cause in refused(api.post("/evaluations", json=body), 422)["detail"]


def test_an_auditor_cannot_read_the_ledger_through_an_evaluation(tmp_path, checkpoints):
    with open_site(tmp_path, checkpoints) as site:
        with site.store.transition() as session:
            secrets = [keys.create(session, scope, [scope]) for scope in ("audit", "edit")]
        body = {"model": "any", "endpoint": "any"}
        replies = [
            site.api.post("/evaluations", json=body, headers={"Authorization": f"Bearer {each}"})
            for each in secrets
        ]
    assert [reply.json()["code"] for reply in replies] == ["missing-scope", "unknown-endpoint"]


@pytest.fixture
def slept(monkeypatch):
    """The pauses that were taken, on a clock that stands still."""
    pauses = []
    monkeypatch.setattr(calls, "time", SimpleNamespace(sleep=pauses.append, time=lambda: NOW))
    return pauses


@pytest.mark.parametrize(
    ("header", "seconds"), [("20", 20), (formatdate(NOW + 7, usegmt=True), 7), ("soon", 0.5), ("nan", 0.5)]
)
def test_a_busy_server_is_asked_again_when_it_says(slept, header, seconds):
    stages = []
    with (
        scripted((429, "", {"Retry-After": header}), (200, "Rome")) as (endpoint, _),
        connected(endpoint, lambda stage, *_: stages.append(stage)) as remote,
    ):
        assert remote.answers([QUESTION]) == ["Rome"]
    assert (sum(slept), stages.count("waiting for the endpoint")) == (seconds, len(slept))


def test_a_pause_has_a_limit_and_ends_with_a_cancel(slept):
    def cancelled(stage, done, total):
        if done == 3:
            raise Interrupted

    replies = [(429, "", {"Retry-After": seconds}) for seconds in ("86400", "200")]
    with scripted(*replies) as (endpoint, _), connected(endpoint, cancelled) as remote:
        with pytest.raises(Problem, match="a pause of 86,400 seconds"):
            remote.answers([QUESTION])
        with pytest.raises(Interrupted):
            remote.answers([QUESTION])
    assert slept == [1, 1, 1]


def llama_server(path, body):
    scored = {"text": " Rome", "logprobs": {"content": [{"top_logprobs": RIVALS}]}}
    return {"choices": [scored | {"index": index} for index in range(len(body["prompt"]))]}


def ollama(path, body):
    if not isinstance(body["prompt"], str):
        return JSONResponse({"error": {"message": "json: cannot unmarshal array"}}, 400)
    if path == "api/generate" and body["raw"] and body["options"] == {"temperature": 0, "num_predict": 4}:
        return {"response": " Rome", "logprobs": [ROME | {"top_logprobs": RIVALS[: body["top_logprobs"]]}]}
    return says("An answer in the chat template") | {"system_fingerprint": "fp_ollama"}


@pytest.mark.parametrize(("server", "first"), [(llama_server, ("a", -0.5)), (ollama, (" Rome", -0.1))])
def test_statements_are_completed_in_each_servers_own_shape(server, first):
    with imitated(server) as (endpoint, _), connected(endpoint) as remote:
        replies = remote.replies([Wording("It is in"), Wording("It lies in")], 2, 4)
    assert replies == [(" Rome", [("a", -0.5), ("b", -2)], [first])] * 2


@pytest.mark.parametrize(
    "server",
    [
        lambda _, body: says(
            "Rome" if body["chat_template_kwargs"] == {"enable_thinking": False} else "<think>"
        ),
        lambda _, body: (
            says("Rome") if body.get("reasoning_effort") == "none" else says("", reasoning="Well")
        ),
        lambda _, body: JSONResponse({}, 400) if "chat_template_kwargs" in body else says("Rome"),
    ],
    ids=["vLLM", "Ollama", "OpenAI"],
)
def test_a_server_is_asked_not_to_think_in_the_way_that_it_understands(server):
    with imitated(server) as (endpoint, _), connected(endpoint) as remote:
        assert remote.answers([QUESTION] * 2) == ["Rome"] * 2


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (says("", reasoning_content="Well"), "Turn thinking off"),
        (JSONResponse("x" * 295 + "secret", 400), "answered 400"),
        ({"choices": []}, "without the fields"),
    ],
)
def test_a_server_that_gives_no_answer_fails_the_work_and_its_key_is_not_shown(reply, cause):
    with (
        imitated(lambda *_: reply) as (endpoint, _),
        connected(endpoint) as remote,
        pytest.raises(Problem, match=cause) as raised,
    ):
        remote.answers([QUESTION])
    assert "secr" not in str(raised.value)
