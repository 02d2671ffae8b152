"""Test suites, the tags that require them, and the edits that they gate."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from factpatch.app.schemas.suites import SuiteRequest
from factpatch.app.store import models, suites
from factpatch.models.editing import edit as editing
from tests.service.api import EASY, Api, fact, ok, refused, result_of
from tests.service.servers import until
from tests.service.site import on_sqlite

FRANCE, PERU = fact("France")["prompt"], fact("Peru")["prompt"]
NO_ROME = [{"prompt": FRANCE, "must_not_say": ["rome"], "ref": "T-1"}]


def put(api, model, name="smoke", **body):
    return ok(api.put(f"/models/{model}/suites/{name}", json={"max_tokens": 2} | body))


def run(site, ref, *names):
    return result_of(site.finish(ok(site.api.post("/tests", json={"model": ref, "suites": names}))))


def move(api, model, revision, tag="live"):
    return api.put(f"/models/{model}/tags/{tag}", json={"revision": revision})


def passes(api, model):
    return {each["number"]: each["suites"] for each in api.items(f"/models/{model}/revisions")}


@on_sqlite
def test_each_kind_of_test_passes_and_fails_with_its_reason(site, api, model):
    tests = [
        {"prompt": FRANCE, "must_say": ["Paris", "Lutetia"]},
        {"prompt": FRANCE, "must_stay": True},
        {
            "prompt": fact("Japan")["prompt"],
            "must_stay": True,
            "must_not_say": ["Tok"],
            "must_say": ["Tokyo."],
        },
        *NO_ROME,
    ]
    put(api, model, tests=tests)
    site.edit(model, fact("France", "Rome"), fact("Japan", "Tokyo"))
    assert run(site, f"{model}@0")["passed"]
    [report] = run(site, model)["suites"]
    assert [
        (each["reason"], each["before"] and each["before"][:7], each["answer"][:6])
        for each in report["failures"]
    ] == [
        ("It does not say “Paris”.", None, " Rome."),
        ("It has changed.", " Paris.", " Rome."),
        ("It says “rome”.", None, " Rome."),
    ]
    assert passes(api, model) == {0: {"smoke": True}, 1: {"smoke": False}}
    assert api.items(f"/models/{model}@1/suites")[0]["result"]["failures"] == report["failures"]


@on_sqlite
def test_the_system_prompt_and_the_earlier_turns_are_asked(site, api, model, checkpoints):
    chat = site.register(checkpoints / "chat")
    asked = {"prompt": "Which city?", "must_say": ["Lima"]}
    tests = [
        asked | {"ref": "bare"},
        asked | {"system_prompt": "Peru"},
        asked | {"earlier": ["The Peru", "is"]},
    ]
    put(api, chat, tests=tests)
    assert [each["ref"] for each in run(site, chat)["suites"][0]["failures"]] == ["bare"]
    put(api, model, tests=tests)
    job = site.finish(ok(api.post("/tests", json={"model": model})))
    assert "Test 3 of the suite smoke has earlier turns" in job["error"]["detail"]


def test_a_tag_moves_only_to_weights_that_passed_the_suite_as_it_is_now(site, api, model):
    put(api, model, tests=NO_ROME, required_by=["live"])
    site.edit(model)
    assert refused(move(api, model, 0), 409)["code"] == "suite-not-run"
    assert [run(site, f"{model}@{number}")["passed"] for number in (0, 1)] == [True, False]
    ok(move(api, model, 0))
    ok(move(api, model, 1, "staging"))
    for revision in (1, "staging"):
        assert (
            "fails 1 of the 1 tests of the suite smoke" in refused(move(api, model, revision), 409)["detail"]
        )
    ok(api.delete(f"/models/{model}/tags/live"))
    refused(move(api, model, 1), 409)
    assert refused(api.delete(f"/models/{model}/suites/smoke"), 409)["code"] == "suite-required"

    ok(move(api, model, api.rollback(model, 0)["revision"]))
    assert put(api, model, tests=[{"prompt": PERU, "must_stay": True}])["required_by"] == ["live"]
    assert refused(move(api, model, 0), 409)["code"] == "suite-not-run"
    assert passes(api, model) == {0: {}, 1: {}, 2: {}}
    put(api, model, required_by=[])
    ok(move(api, model, 1))
    ok(api.delete(f"/models/{model}/suites/smoke"))
    assert api.items(f"/models/{model}/suites") == []


def test_a_move_that_races_a_new_requirement_sees_it(site, api, model, monkeypatch):
    put(api, model, tests=[{"prompt": FRANCE, "must_say": ["Rome"]}])
    assert not run(site, model)["passed"]
    arrived, transition = Event(), type(site.store).transition
    with Api(api.base_url) as other, ThreadPoolExecutor() as pool:
        with site.store.transition() as session:
            suites.put(session, models.get(session, model), "smoke", SuiteRequest(required_by=["live"]))
            monkeypatch.setattr(
                type(site.store), "transition", lambda *args: (arrived.set(), transition(*args))[1]
            )
            moves = [pool.submit(move, each, model, 0) for each in (api, other)]
            until(arrived.is_set)
        assert [refused(each.result(), 409)["code"] for each in moves] == ["suite-failed"] * 2
    assert api.items(f"/models/{model}/tags/live/history") == []


@on_sqlite
def test_an_edit_is_gated_by_the_suites_that_it_or_its_model_names(site, api, model, monkeypatch):
    put(api, model, tests=NO_ROME, required_by=["live"])
    gated = EASY["checks"] | {"suites": ["smoke"]}
    rejected = site.edit(model, checks=gated)
    assert (rejected["reason"], api.head(model)) == ("1 of the suites' tests would fail.", 0)
    assert rejected["suites"][0]["failures"][0]["ref"] == "T-1"
    assert refused(api.post_edit(model, checks={"suites": ["smok"]}), 404)["code"] == "unknown-suite"

    withheld, prove = [], editing.prove
    monkeypatch.setattr(
        editing, "prove", lambda parent, *rest: withheld.append(parent.withheld) or prove(parent, *rest)
    )
    ok(api.put(f"/models/{model}/settings", json={"checks": gated}))
    preview = site.finish(api.edit(model, fact("France", "Oslo", prompt="France has"), dry_run=True))
    assert withheld == [{FRANCE.lower()}]
    ok(api.post(f"/edits/{preview['id']}/commit"))
    ok(move(api, model, 1))
    job = site.finish(api.edit(model, fact("Peru", "Oslo", protect=[FRANCE])))
    assert job["error"]["code"] == "trained-on-test"
    assert site.edit(model, checks=gated | {"suites": []})["outcome"] == "applied"


@on_sqlite
@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({}, 422, "no suite 'smoke' yet"),
        ({"tests": [{"prompt": "Why?"}]}, 422, "expects nothing"),
        ({"tests": [{"prompt": "Why?", "must_stay": True, "earlier": ["Hi"]}]}, 422, "in pairs"),
        ({"tests": NO_ROME, "baseline": 7}, 404, "no revision 7"),
        ({"tests": NO_ROME, "dataset": "a"}, 422, "not both"),
    ],
)
def test_a_bad_suite_is_refused_with_the_cause(api, model, body, status, cause):
    assert cause in refused(api.put(f"/models/{model}/suites/smoke", json=body), status)["detail"]
    assert refused(api.post("/tests", json={"model": model}), 422)["code"] == "no-suites"
