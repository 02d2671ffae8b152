"""Bad requests get an error that names the cause, and make no job."""

import json
import re

import pytest

from tests.service.api import fact, ok, refused
from tests.service.site import on_sqlite


def post_raw(api, path, body):
    """Escaped, as lone surrogates and NaN must be to travel at all."""
    return api.post(path, content=json.dumps(body), headers={"Content-Type": "application/json"})


@on_sqlite
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (fact(subject="Spain"), "not among the words"),
        (fact(subject="Fran"), "not among the words"),
        (fact(target=""), "blank"),
        (fact(target=" \n"), "blank"),
        (fact(target="Ro\0me"), "NUL"),
        (fact(target="Ro\ud800me"), "surrogate"),
        (fact(traget="Rome"), "not supported"),
        (fact(**{"\ud800": 1}), "surrogate"),
    ],
    ids=["absent", "part of a word", "empty", "blank", "NUL", "surrogate", "misspelt", "surrogate key"],
)
def test_a_bad_fact_is_refused_by_its_index(api, model, bad, cause):
    problem = refused(post_raw(api, "/edits", {"model": model, "facts": [fact("Peru"), bad]}), 422)
    [error] = problem["errors"]
    assert error["field"].startswith("facts.1")
    assert cause in error["message"]
    assert api.items("/edits", model=model) == []


@on_sqlite
def test_one_prompt_with_two_targets_is_refused_naming_both(api, model):
    twin = {"prompt": "the capital of  FRANCE is ", "target": "Oslo"}
    detail = refused(api.post_edit(model, fact(), fact("Peru"), twin), 422)["detail"]
    assert all(part in detail for part in ("facts 0 and 2", "'Rome'", "'Oslo'"))


@on_sqlite
def test_every_problem_is_listed_with_its_value_and_limit(api, model):
    body = {
        "model": model,
        "facts": [fact()],
        "checks": {"held": 1.5, "retained": float("nan")},
        "dryrun": True,
    }
    errors = {error["field"]: error for error in refused(post_raw(api, "/edits", body), 422)["errors"]}
    assert errors.keys() == {"checks.held", "checks.retained", "dryrun"}
    assert (errors["checks.held"]["value"], errors["checks.held"]["limit"]) == (1.5, 1)


@on_sqlite
def test_an_option_of_another_method_is_refused(api, model):
    problem = refused(api.post_edit(model, method="rome", options={"layers": [0]}), 422)
    assert [error["field"] for error in problem["errors"]] == ["options.layers"]


@on_sqlite
def test_a_body_that_is_not_json_says_so(api):
    broken = api.post("/edits", content='{"model": ', headers={"Content-Type": "application/json"})
    assert "not JSON" in refused(broken, 422)["detail"]
    assert "Content-Type" in refused(api.post("/edits", data={"model": "gpt2"}), 422)["detail"]


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/nowhere", 404),
        ("/models/absent", 404),
        ("/models/a%00b", 422),
        ("/models/absent@99999999999/facts", 422),
        ("/jobs/absent", 404),
        ("/jobs/absent/events", 404),
        ("/jobs/a%00b", 422),
        ("/jobs/' OR 1=1 --", 404),
        ("/jobs?cursor=99999999999999999999", 422),
        ("/jobs?limit=0", 422),
        ("/jobs?model=%00", 422),
        ("/edits/absent/facts", 404),
        ("/audits/absent", 404),
        ("/datasets/absent", 404),
        ("/hypernetworks/absent", 404),
    ],
)
def test_a_bad_address_gets_problem_details(api, path, status):
    assert refused(api.get(path), status)["detail"]


@on_sqlite
def test_a_revision_that_does_not_exist_names_the_newest(api, model):
    for reply in (api.get(f"/models/{model}@3/facts"), api.post(f"/models/{model}/rollback", json={"to": 3})):
        assert "its newest is 0" in refused(reply, 404)["detail"]


@on_sqlite
@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Host": "rebound.example"}, "bad-host"),
        ({"Host": "localhost.example"}, "bad-host"),
        ({"Host": "[::1"}, "bad-host"),
        ({"Origin": "http://elsewhere.example"}, "bad-origin"),
        ({"Origin": "http://127.0.0.1:1"}, "bad-origin"),
        ({"Origin": "null"}, "bad-origin"),
    ],
)
def test_a_page_from_elsewhere_cannot_reach_the_service(api, headers, code):
    assert refused(api.get("/models", headers=headers), 403)["code"] == code


@on_sqlite
@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1", "[::1]:8000"])
def test_its_own_pages_can(api, host):
    assert ok(api.get("/healthz", headers={"Host": host, "Origin": f"http://{host}"}))["status"] == "ok"


@on_sqlite
def test_an_unexpected_error_shows_no_traceback(api, monkeypatch):
    monkeypatch.setattr("factpatch.app.store.models.find", lambda *_: {}["secret"])
    assert "secret" not in json.dumps(refused(api.get("/models/any", headers={"Connection": "close"}), 500))


@on_sqlite
def test_openapi_declares_errors_and_its_examples_are_accepted(api):
    document = ok(api.get("/openapi.json"))
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            assert "4XX" in operation["responses"]
            if body := operation.get("requestBody", {}).get("content", {}).get("application/json"):
                schema = document["components"]["schemas"][body["schema"]["$ref"].rpartition("/")[2]]
                reply = api.request(method, re.sub("{.*?}", "absent", path), json=schema["examples"][0])
                assert reply.status_code in (202, 401, 404, 409), reply.text
