"""Datasets in, evaluations, and results out."""

import csv
import io
import json

import pytest

from factpatch.app.api import datasets
from factpatch.app.errors import Problem
from factpatch.app.intake import limits
from factpatch.app.store.blobs import Blobs
from factpatch.workers import calls, endpoints
from tests.service.api import fact, ok, query, refused, result_of
from tests.service.endpoint import scripted
from tests.service.site import on_sqlite
from tests.tiny import EASY_OPTIONS

SHEET = """ID;Question;Subject;Answer;Old answer;Who
"=1+1";The capital of France is;France;Rome;Paris;ada
"Zürich;@x";The capital of Spain is;Spain;Oslo;Madrid;bo
"""
BAD = "3;The capital of Peru is;Peru;;Lima;cy\n"


def upload(api, text, name="facts.csv", **form):
    return api.post("/datasets", files={"file": (name, text.encode())}, data=form)


def evaluate(site, model, **fields):
    return site.finish(ok(site.api.post("/evaluations", json={"model": model, **fields})))


def table(reply):
    assert reply.content.startswith(b"\xef\xbb\xbf") and "attachment" in reply.headers["content-disposition"]
    return list(csv.DictReader(io.StringIO(reply.content.decode("utf-8-sig"), newline="")))


def test_a_dataset_says_how_it_was_read_and_pages_its_rows(api):
    dataset = ok(upload(api, SHEET + BAD * 101))
    assert (dataset["size"], dataset["columns"]["target"], dataset["ignored"]) == (2, ["Answer"], ["Who"])
    assert (dataset["usable"], dataset["bad_row_count"], len(dataset["bad_rows"])) == (False, 101, 100)
    path = f"/datasets/{dataset['id']}"
    assert ok(api.get(path)) == dataset
    assert [bad["row"] for bad in api.items(f"{path}/bad-rows")] == list(range(4, 105))
    assert [row["target"] for row in api.items(f"{path}/rows", limit=1)] == ["Rome", "Oslo"]


@on_sqlite
def test_an_upload_that_is_too_large_or_misspelled_is_refused(api, monkeypatch):
    assert "skip_rows" in refused(upload(api, SHEET, skip_rows="true"), 422)["detail"]
    for module in (limits, datasets):
        monkeypatch.setattr(module, "MOST_BYTES", 10)
    for size in (11, 2**17):
        assert refused(upload(api, "x" * size), 413)["code"] == "file-too-large"


@on_sqlite
def test_bad_rows_stop_an_edit_until_they_are_skipped_and_each_rows_outcome_downloads(site, api, model):
    unusable = ok(upload(api, SHEET + BAD))["id"]
    for route in ("/edits", "/audit", "/evaluations"):
        assert (
            "Row 4: the target is empty"
            in refused(api.post(route, json={"model": model, "dataset": unusable}), 422)["detail"]
        )
    sheet = f"{SHEET}{BAD}again;The capital of France is;France;Rome;Paris;di\n"
    job = api.edit(model, facts=None, dataset=ok(upload(api, sheet, skip_bad_rows="true"))["id"])
    path = f"/edits/{job['id']}/download"
    assert refused(api.get(path), 409)["code"] == "no-result"
    site.work()
    rows = table(api.get(path, params={"format": "csv"}))
    assert [(row["row"], row["ref"], row["status"], row["outcome"], row["problem"]) for row in rows] == [
        ("2", "'=1+1", "held", "applied", ""),
        ("3", "Zürich;@x", "held", "applied", ""),
        ("4", "3", "skipped", "applied", "the target is empty"),
        ("5", "again", "held", "applied", ""),
    ]
    assert [each["ref"] for each in ok(api.get(path))["facts"]] == ["=1+1", "Zürich;@x", "again"]
    result = result_of(api.job(job))
    assert (result["skipped_count"], result["skipped"][0]["prompt"]) == (1, "The capital of Peru is")
    assert [each["ref"] for each in api.items(f"/models/{model}/facts")] == ["=1+1, again", "Zürich;@x"]

    asked = {"model": model, "dataset": job["request"]["dataset"]}
    audit = site.finish(ok(api.post("/audit", json=asked | {"detector": "weights"})))
    evaluation = evaluate(site, **asked, metrics=["ES"])
    for route, done, column in (("audits", audit, "verdict"), ("evaluations", evaluation, "edit")):
        rows = table(api.get(f"/{route}/{done['id']}/download", params={"format": "csv"}))
        assert [row["row"] for row in rows] == ["2", "3", "4", "5"]
        assert (rows[2][column], result_of(done)["skipped_count"]) == ("skipped", 1)


@on_sqlite
def test_a_limit_counts_rows_and_so_keeps_a_records_rewrites_together(site, api, model):
    rewrites = [{"prompt": fact(country)["prompt"], "target_new": "Rome"} for country in ("Peru", "Japan")]
    record = {"requested_rewrite": rewrites, "questions": ["Which city?"], "new_answer": "Rome"}
    text = json.dumps([record, record, record | {"requested_rewrite": []}])
    dataset = ok(upload(api, text, "a.json", skip_bad_rows="true"))["id"]
    job = evaluate(site, model, dataset=dataset, limit=1, metrics=["portability"])
    assert (result_of(job)["count"], result_of(job)["scores"][0]["n"]) == (2, 1)
    rows = table(api.get(f"/evaluations/{job['id']}/download", params={"format": "csv"}))
    assert [row["row"] for row in rows] == ["1", "1"]
    factless = evaluate(site, model, limit=1, questions=dataset, metrics=["loc_factscore"])
    assert table(api.get(f"/evaluations/{factless['id']}/download", params={"format": "csv"})) == []


@on_sqlite
def test_a_trial_changes_nothing_and_a_revision_is_scored_as_it_was_when_asked(site, api, model):
    how = {"dataset": ok(upload(api, SHEET))["id"], "metrics": ["ES", "generates"]}
    job = evaluate(site, model, method="memit", options=EASY_OPTIONS, mode="sequence", **how)
    assert [(s["name"], s["before"]["value"], s["value"]) for s in result_of(job)["scores"]] == [
        ("generates", 0, 1),
        ("ES", 0, 1),
    ]
    assert api.head(model) == 0
    path = f"/evaluations/{job['id']}/download"
    first = table(api.get(path, params={"format": "csv"}))[0]
    assert (first["ref"], first["scores.ES"], first["before.ES"]) == ("'=1+1", "1.0", "0.0")
    assert table(api.get(path, params={"format": "csv", "table": "scores"}))[1]["definition"].startswith(
        "Efficacy"
    )

    api.edit(model)
    pinned = result_of(evaluate(site, model, **how))
    edited = result_of(
        evaluate(site, model, limit=1, questions=how["dataset"], **how | {"metrics": ["ES", "loc_factscore"]})
    )
    assert (pinned["revision"], pinned["scores"][1]["value"]) == (0, 0)
    assert (edited["revision"], edited["count"], [s["value"] for s in edited["scores"]]) == (1, 1, [1, 1])


@on_sqlite
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"method": "memit"}, "needs facts"),
        ({"facts": [fact()], "options": {"layers": [0]}}, "belong to a `method`"),
        ({"facts": [fact(), fact(target="Oslo")], "method": "rome"}, "two targets"),
        ({"facts": [fact()], "judge": "http://127.0.0.1/v1"}, "There is no endpoint"),
        ({"metrics": ["bert_score"]}, "metrics.0"),
    ],
)
def test_an_evaluation_that_cannot_be_done_is_refused(api, fields, cause):
    assert cause in refused(api.post("/evaluations", json={"model": "any", **fields}), 422)["detail"]


@on_sqlite
def test_the_operators_endpoint_judges_and_is_asked_again_when_it_is_busy(site, api, model, monkeypatch):
    monkeypatch.setattr(calls, "_PAUSES", (0,))
    subs = [
        {"kind": "sub_question", "prompt": fact(c)["prompt"], "answers": ["Atlantis"]}
        for c in ("Peru", "Japan")
    ]
    with scripted((429, ""), (200, "**Yes**"), (200, "No.")) as (endpoint, requests):
        monkeypatch.setitem(site.settings.endpoints, "wise", endpoint)
        job = evaluate(site, model, facts=[fact(questions=subs)], metrics=["factscore"], judge="wise")
        assert api.items("/endpoints") == [{"name": "wise", "model": "wise"}]
    [score] = result_of(job)["scores"]
    assert (score["value"], "the model wise" in score["definition"]) == (0.5, True)
    key, body = requests[1]
    assert (key, json.loads(body["messages"][1]["content"])["response"][:5]) == ("Bearer secret", " Lima")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [((200, "Perhaps"), "neither yes nor no"), ((400, "bad secret"), "400"), ((200, None), "without")],
)
def test_a_judge_that_gives_no_verdict_fails_the_work_and_its_key_is_not_shown(reply, cause):
    with (
        scripted(reply) as (endpoint, _),
        endpoints.connected(endpoint) as remote,
        pytest.raises(Problem, match=cause) as raised,
    ):
        remote.judge.is_right("Q", "A", ["B"])
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("route", "field", "more"),
    [
        ("/edits", "dataset", {}),
        ("/audit", "dataset", {}),
        ("/scans", "dataset", {}),
        ("/detectors", "edited_dataset", {"unedited": [query(f"Land {n}") for n in range(20)]}),
        ("/hypernetworks", "facts", {"method": "malmen"}),
    ],
)
def test_other_writes_go_on_while_a_requests_dataset_is_read_or_stored(
    site, api, checkpoints, monkeypatch, route, field, more
):
    def after_another_write(method):
        def slow(*given):
            written.append(api.put(f"/models/{model}/tags/live", json={"revision": 0}, timeout=5).is_success)
            return method(*given)

        return slow

    model, written = site.register(checkpoints / "a/tiny"), []
    facts = [fact(f"Place {n}") for n in range(20)]
    dataset = ok(upload(api, json.dumps(facts), "facts.json"))["id"]
    for name in ("get", "put"):
        monkeypatch.setattr(Blobs, name, after_another_write(getattr(Blobs, name)))
    body = {"model": model, field: facts if field == "facts" else dataset} | more
    ok(api.post(route, json=body | ({"reference": f"{model}@0"} if route == "/scans" else {})))
    assert written == [True]


def test_a_retry_gets_its_job_though_the_facts_that_it_names_are_gone(site, api, model):
    site.edit(model)
    asked = {"facts": None, "facts_from": model, "dry_run": True, "headers": {"Idempotency-Key": model}}
    first = api.edit(model, **asked)
    api.rollback(model, 0)
    assert api.edit(model, **asked)["id"] == first["id"]
