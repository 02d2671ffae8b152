"""API keys, limits, and what an operator can watch."""

import json
import logging
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import get_args

import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import update
from typer.testing import CliRunner

from factpatch.app import logs
from factpatch.app.cli import cli
from factpatch.app.schemas.keys import Scope
from factpatch.app.store import jobs, keys, limits
from factpatch.app.store.sweeper import prune_events
from factpatch.app.store.tables import JobRow, now
from factpatch.models.specs import facts as fact_specs
from tests.service.api import WAIT, Api, fact, ok, refused, result_of
from tests.service.servers import until
from tests.service.site import on_sqlite, open_site

OPEN = {"/healthz", "/readyz", "/session"}
# Stated here too, so that a new route fails until somebody has decided who may use it.
NEEDS = {
    "edit": "/edits /edits/{id}/commit /edits/{id}/revert /models/{name}/rollback /models/{name}/import "
    "/hypernetworks /exports /exports/{id}/download /datasets /evaluations /tests /jobs/{id}/cancel",
    "audit": "/audit /scans /detectors /datasets /evaluations /tests /jobs/{id}/cancel",
    "promote": "/models/{name}/tags/{tag} /tests",
    "read": "/v1/completions /v1/chat/completions /v1/responses",
    "admin": "/models /models/{name} /models/{name}/settings /models/{name}/suites/{suite}",
}


@pytest.fixture(scope="module")
def locked(tmp_path_factory, checkpoints):
    """A site with a key for each scope, named after it."""
    with open_site(tmp_path_factory.mktemp("locked"), checkpoints) as site:
        with site.store.transition() as session:
            secrets = {scope: keys.create(session, scope, [scope]) for scope in get_args(Scope)}
        site.api.headers.update(bearer(secrets["admin"]))
        yield site, {scope: bearer(secret) for scope, secret in secrets.items()}


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def test_every_route_refuses_a_missing_key_and_a_wrong_scope(locked):
    site, headers = locked
    paths = ok(site.api.get("/openapi.json"))["paths"]
    routes = [(method, path) for path in paths.keys() - OPEN for method in paths[path]]
    assert len(routes) > 50
    with Api(site.api.base_url) as api:
        for method, path in routes:
            reads = method == "get" and path != "/exports/{id}/download"
            allowed = {"read"} if reads else {scope for scope, own in NEEDS.items() if path in own.split()}
            url = re.sub("{.*?}", "absent", path)
            found = {
                scope: api.request(method, url, headers=own).status_code for scope, own in headers.items()
            }
            assert allowed, path
            assert {scope for scope, status in found.items() if status != 403} == allowed | {"admin"}, path
            for missing in ({}, bearer("fp_wrong")):
                assert api.request(method, url, headers=missing).status_code == 401, path


def test_the_log_names_the_key_and_an_auditor_cannot_cancel_an_edit(locked, checkpoints):
    site, headers = locked
    model = site.register(checkpoints / "a/tiny")
    job = site.api.edit(model, headers=headers["edit"])
    assert (
        "`edit`"
        in refused(site.api.post(f"/jobs/{job['id']}/cancel", headers=headers["audit"]), 403)["detail"]
    )
    assert site.api.cancel(job)["author"] == "edit"
    ok(site.api.post(f"/models/{model}/rollback", json={"to": 0}, headers=headers["edit"]))
    tag = ok(site.api.put(f"/models/{model}/tags/live", json={"revision": 1}, headers=headers["promote"]))
    assert [each["author"] for each in (tag, *site.api.items(f"/models/{model}/revisions"))] == [
        "promote",
        "edit",
        "admin",
    ]


def test_a_key_is_made_used_in_a_browser_and_revoked(tmp_path, checkpoints):
    def command(*arguments):
        return CliRunner().invoke(
            cli, ["keys", *arguments, "--data-dir", str(tmp_path)], catch_exceptions=False
        )

    with open_site(tmp_path, checkpoints) as site:
        api = site.api
        assert ok(api.get("/session")) == {"required": False, "key": None}
        secret = command("add", "ada", "--scopes", "read,edit").stdout.strip()
        assert all(secret.encode() not in path.read_bytes() for path in tmp_path.glob("factpatch.db*"))
        assert api.get("/models").headers["www-authenticate"] == "Bearer"
        refused(api.post("/session", json={"key": "fp_wrong"}), 401)
        assert "HttpOnly" in api.post("/session", json={"key": secret}).headers["set-cookie"]
        assert api.items("/models") == []
        ok(api.delete("/session"))
        assert refused(api.get("/models"), 401)["code"] == "no-key"
        command("revoke", "ada")
        assert refused(api.get("/models", headers=bearer(secret)), 401)["code"] == "bad-key"
        assert "edit, read" in command().stdout


@pytest.mark.parametrize("had_key", [True, False])
def test_open_requests_end_when_their_key_is_revoked_or_the_first_is_made(tmp_path, checkpoints, had_key):
    with open_site(tmp_path, checkpoints) as site, ThreadPoolExecutor(1) as pool:
        api = site.api
        if had_key:
            with site.store.transition() as session:
                api.headers.update(bearer(keys.create(session, "ada", ["admin"])))
        held = pool.submit(
            api.post, "/models", json={"name": "m", "source": str(checkpoints / "a/tiny")}, headers=WAIT
        )
        [job] = until(lambda: api.items("/jobs"))
        with api.stream("GET", f"/jobs/{job['id']}/events") as stream:
            with site.store.transition() as session:
                bob = bearer(keys.create(session, "bob", ["read"]))
                if had_key:
                    keys.revoke(session, "ada")
            with api.stream("GET", f"/jobs/{job['id']}/events", headers=bob) as other:
                *_, name, data = stream.read().decode().strip().split("\n")
                assert (name, json.loads(data.removeprefix("data: "))["code"]) == ("event: error", "bad-key")
                assert refused(held.result(), 401)["code"] == "bad-key"
                site.work()
                assert b"event: end" in other.read()


def routes_with_json(api):
    """Each one's method and path, and whether its body can hold a list."""
    document = ok(api.get("/openapi.json"))
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            if body := operation.get("requestBody", {}).get("content", {}).get("application/json"):
                schema = document["components"]["schemas"][body["schema"]["$ref"].rpartition("/")[2]]
                yield method, re.sub("{.*?}", "absent", path), '"array"' in json.dumps(schema)


@on_sqlite
def test_only_routes_that_take_lists_take_a_body_of_several_megabytes(api):
    padded = {"content": '{"x": 1}' + " " * 3 * 2**20, "headers": {"Content-Type": "application/json"}}
    for method, path, has_lists in routes_with_json(api):
        assert (api.request(method, path, **padded).status_code == 413) != has_lists, path
    refused(api.post("/session", json={"key": "a" * 20_000}), 413)


@on_sqlite
def test_the_longest_note_fits_however_it_is_escaped(api, model):
    body = json.dumps({"revision": 0, "note": "😀" * 100_000})
    ok(api.put(f"/models/{model}/tags/live", content=body, headers={"Content-Type": "application/json"}))


@on_sqlite
@pytest.mark.parametrize("media_type", ["application/json", "Application/Problem+JSON; charset=utf-8"])
def test_no_long_body_is_parsed_on_the_event_loop(api, monkeypatch, media_type):
    routes, threads, loads = [*routes_with_json(api)], [], json.loads

    def noting(text, **options):
        if len(text) > 70_000:
            threads.append(threading.current_thread().name)
        return loads(text, **options)

    monkeypatch.setattr(json, "loads", noting)
    for method, path, _ in routes:
        for body in ('{"x": 1}', "{"):
            api.request(method, path, content=body + " " * 70_000, headers={"Content-Type": media_type})
    assert (len(threads), "http" in threads) == (2 * (len(routes) - 1), False)


def test_a_large_body_and_a_full_queue_are_refused(tmp_path, checkpoints):
    with open_site(tmp_path, checkpoints, max_body_mb=0.01, max_upload_mb=0.05, max_queued=2) as site:
        api, model = site.api, site.register(checkpoints / "a/tiny")
        assert "FACTPATCH_MAX_BODY_MB" in refused(api.post_edit(model, note="a" * 20_000), 413)["detail"]
        chunked = {"content": iter([b" " * 8000] * 3), "headers": {"Content-Type": "application/json"}}
        refused(api.post("/edits", **chunked), 413)
        ok(api.post("/datasets", files={"file": ("a.txt", "Some text. " * 2000)}))
        refused(api.post("/datasets", files={"file": ("a.txt", "Some text. " * 6000)}), 413)

        first = api.edit(model, headers={"Idempotency-Key": "a"})
        api.edit(model)
        full = api.post_edit(model)
        assert (refused(full, 429)["code"], full.headers["retry-after"]) == ("queue-full", "1")
        assert api.edit(model, headers={"Idempotency-Key": "a"})["id"] == first["id"]
        assert len(api.rollback(model, 0)["interrupted"]) == 2


def test_each_key_has_its_own_rate(tmp_path, checkpoints):
    with open_site(tmp_path, checkpoints, max_requests_per_second=0.001) as site:
        with site.store.transition() as session:
            ada, bob = (bearer(keys.create(session, name, ["read"])) for name in ("ada", "bob"))
        asked = [("/models", ada), ("/models", ada), ("/models", bob), ("/healthz", {}), ("/healthz", {})]
        assert [site.api.get(path, headers=key).status_code for path, key in asked] == [
            200,
            429,
            200,
            200,
            200,
        ]


@on_sqlite
def test_too_many_facts_and_too_long_a_text_are_refused_with_the_limit(api, model, monkeypatch):
    [error] = refused(api.post_edit(model, fact(), fact("Peru", "a" * 100_001)), 422)["errors"]
    assert (error["field"], error["value"], error["limit"]) == ("facts.1.target", 100_001, 100_000)
    monkeypatch.setattr(limits, "MOST_ITEMS", 2)
    assert refused(api.post_edit(model, *[fact()] * 3), 422)["errors"][0]["field"] == "facts"
    assert api.items("/edits", model=model) == []
    said = {"role": "user", "content": "a" * 500_001}
    for path, body in (
        ("completions", {"prompt": "a" * 1_000_002}),
        ("chat/completions", {"messages": [said] * 2}),
    ):
        error = api.post(f"/v1/{path}", json={"model": model} | body).json()["error"]
        assert "has 1,000,002 characters or ids, and may have 1,000,000" in error["message"]


@on_sqlite
def test_an_edit_of_ten_thousand_facts_is_accepted_whole(site, api, model):
    facts = [fact(f"Place {number}", ref=f"row {number}") for number in range(10_000)]
    job = api.edit(model, *facts)
    with site.store.read() as session:
        stored = jobs.request_of(jobs.get(session, job["id"]))["facts"]
    assert [each["ref"] for each in stored] == [each["ref"] for each in facts]


def test_a_long_body_is_refused_before_its_facts_are_validated(tmp_path, checkpoints, monkeypatch):
    def post(*facts, **headers):
        return api.post_edit(model, *facts, headers=headers)

    many, validated = [fact(f"Place {number}") for number in range(1000)], []
    monkeypatch.setattr(fact_specs, "find_phrase", lambda *_: validated.append(1) or (0, 1))
    monkeypatch.setattr(limits, "MOST_ITEMS", len(many))
    with open_site(tmp_path, checkpoints, max_queued=1) as site:
        api, model = site.api, site.register(checkpoints / "a/tiny")
        assert refused(post(*many[1:], fact(target=" ")), 422)["errors"][0]["field"] == "facts.999.target"
        for body, cause in (("[" * 70_000, "nested too deeply"), ("{" + " " * 70_000, "not JSON")):
            reply = api.post("/edits", content=body, headers={"Content-Type": "application/json"})
            assert cause in refused(reply, 422)["detail"]

        validated.clear()
        assert refused(post(*many, fact()), 422)["code"] == "past-limit"
        assert validated == []
        first = ok(post(*many, **{"Idempotency-Key": "a"}))
        assert len(validated) == len(many)
        assert refused(post(*many), 429)["code"] == "queue-full"
        assert len(validated) == len(many)
        assert ok(post(*many, **{"Idempotency-Key": "a"}))["id"] == first["id"]


@on_sqlite
def test_polling_gets_no_body_until_the_job_changes(api, model):
    job = api.edit(model)
    known = {"If-None-Match": api.get(f"/jobs/{job['id']}").headers["etag"]}
    same = api.get(f"/jobs/{job['id']}", headers=known)
    assert (same.status_code, same.content) == (304, b"")
    api.cancel(job)
    assert ok(api.get(f"/jobs/{job['id']}", headers=known))["status"] == "cancelled"


def test_metrics_show_requests_jobs_and_the_models_health(site, api, model):
    site.edit(model)
    api.edit(model)
    families = text_string_to_metric_families(api.get("/metrics").text)
    samples = {
        (s.name.removeprefix("factpatch_"), *s.labels.values()): s.value for f in families for s in f.samples
    }
    assert (
        samples["head", model] == samples["facts", model, "active"] == samples["jobs", "edit", "queued"] == 1
    )
    assert samples["oldest_queued_seconds", "batch"] > 0
    assert samples["http_request_seconds_count", "GET", "/jobs/{id}", "200"] > 0


@on_sqlite
def test_the_log_leads_from_a_request_to_its_job(site, api, model, caplog):
    caplog.set_level(logging.INFO, "factpatch")
    caplog.handler.setFormatter(logs.Json())
    reply = api.post_edit(model, headers={"X-Request-Id": "r-1"})
    site.work()
    lines = [json.loads(line) for line in caplog.text.splitlines()]
    assert reply.headers["x-request-id"] == "r-1"
    assert [line.get("request") for line in lines if line.get("job") == reply.json()["id"]] == ["r-1", None]


def test_a_line_of_the_log_shows_control_characters_as_text():
    record = logging.makeLogRecord({"msg": "\x1b[2J \u202e"})
    assert logs.Text().format(record).endswith(r"\x1b[2J \u202e")


def test_the_events_of_old_jobs_are_pruned_and_their_results_stay(site, api, model):
    old, recent = (api.cancel(api.edit(model))["id"] for _ in range(2))
    with site.store.transition() as session:
        session.execute(update(JobRow).filter_by(id=old).values(finished_at=now() - timedelta(days=31)))
    prune_events(site.store, days=30)
    with site.store.read() as session:
        assert [len(jobs.events(session, id)) for id in (old, recent)] == [0, 2]
    assert "event: end" in api.get(f"/jobs/{old}/events").text


@on_sqlite
def test_a_link_inside_a_checkpoint_may_not_leave_the_roots(site, api, unseen, checkpoints, tmp_path):
    link = unseen / "model.safetensors"
    outside = shutil.move(link, tmp_path)
    link.symlink_to(outside)
    assert site.finish(api.register(unseen.name, unseen))["error"]["code"] == "outside-model-roots"
    link.unlink()
    link.symlink_to(checkpoints / "a/tiny/model.safetensors")
    result_of(site.finish(api.register(unseen.name, unseen)))
