"""The job lifecycle, on both databases."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest
import torch

from factpatch.app.api import events as streams
from factpatch.app.store.sweeper import sweep
from factpatch.models.editing.edit import edit
from factpatch.workers.attempt import Attempt, Interrupted
from factpatch.workers.handlers import edit as edit_handler
from tests.service.api import ENDLESS, WAIT, fact, ok, refused, result_of
from tests.service.servers import until
from tests.service.site import on_sqlite


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as pool:
        yield pool


def events_of(api, job, **headers):
    text = api.get(f"/jobs/{job['id']}/events", headers=headers).text
    blocks = [dict(line.split(": ", 1) for line in block.split("\n")) for block in text.strip().split("\n\n")]
    return [block | {"data": json.loads(block["data"])} for block in blocks if "data" in block]


def before_committing(monkeypatch, action):
    """Runs the action once, when an edit has been made and checked but not yet stored."""

    def edit_then_act(*arguments):
        made = edit(*arguments)
        monkeypatch.undo()
        action()
        return made

    monkeypatch.setattr(edit_handler, "edit", edit_then_act)


def test_a_queued_job_says_its_place_and_what_holds_it_up(api, model):
    before = datetime.now(UTC)
    first, second = api.edit(model), api.edit(model)
    assert (first["place"], second["place"]) == (1, 2)
    assert all(part in second["message"] for part in ("number 2", first["id"], "No worker"))
    assert before <= datetime.fromisoformat(api.job(first)["created_at"]) <= datetime.now(UTC)
    api.cancel(first)
    assert api.job(second)["place"] == 1


def test_retries_with_one_key_get_one_job_even_at_the_same_time(site, api, model, pool):
    headers = {"Idempotency-Key": f"{model}'; --", "If-Match": "0"}
    ids = {job["id"] for job in pool.map(lambda _: api.edit(model, headers=headers), range(8))}
    site.work()
    late = api.post_edit(model, headers=headers)
    assert (late.status_code, {late.json()["id"]}, api.head(model)) == (200, ids, 1)
    other = api.post_edit(model, fact("Peru"), headers=headers)
    assert refused(other, 422)["code"] == "idempotency-key-reused"


@on_sqlite
def test_prefer_wait_gives_the_finished_job_or_202_when_time_is_up(site, api, model, pool):
    assert api.post_edit(model, dry_run=True, headers={"Prefer": "respond-async, wait=1"}).status_code == 202
    held = pool.submit(api.post_edit, model, headers=WAIT)
    until(lambda: len(api.items("/edits", model=model)) == 2)
    site.work()
    assert (held.result().status_code, held.result().json()["result"]["revision"]) == (200, 1)


def test_events_run_from_queued_to_the_end_and_resume_after_an_id(site, api, model, pool):
    job = api.edit(model)
    streamed = pool.submit(events_of, api, job)
    site.work()
    *events, end = streamed.result()
    assert [int(event["id"]) for event in events] == list(range(1, len(events) + 1))
    statuses = [event["data"]["status"] for event in events if event["event"] == "status"]
    assert statuses == ["queued", "running", "succeeded"]
    assert any(event["event"] == "progress" and event["data"]["progress"]["stage"] for event in events)
    assert (end["event"], end["data"]) == ("end", api.job(job))
    assert events_of(api, job, **{"Last-Event-ID": "2"}) == [*events[2:], end]


@on_sqlite
def test_streams_of_one_job_share_their_readings(site, api, model, monkeypatch):
    job, readings, news = api.edit(model), [], streams._news
    monkeypatch.setattr(streams, "_news", lambda *args: readings.append(args[-1]) or news(*args))
    with ExitStack() as stack:
        opened = [stack.enter_context(api.stream("GET", f"/jobs/{job['id']}/events")) for _ in range(30)]
        lines = [stream.iter_lines() for stream in opened]
        assert all("event: status" in each for each in lines)
        readings.clear()
        api.cancel(job)
        assert all("event: end" in each for each in lines)
    assert len(readings) <= 3


def test_workers_that_claim_at_once_get_different_jobs(site, api, model, pool):
    ids = [api.edit(model, dry_run=True)["id"] for _ in range(12)]
    claimed = [claim.job for claim in pool.map(lambda _: site.claim(), range(24)) if claim]
    assert sorted(claimed) == sorted(ids)


def test_edits_of_one_model_are_claimed_one_at_a_time_and_in_order(site, api, model, checkpoints, pool):
    other = site.register(checkpoints / "a/tiny")
    first, second, elsewhere = api.edit(model), api.edit(model), api.edit(other)
    claimed = {claim.job for claim in pool.map(lambda _: site.claim(), range(8)) if claim}
    assert claimed == {first["id"], elsewhere["id"]}
    assert api.job(second)["status"] == "queued"


def test_a_cancelled_job_never_runs_and_a_finished_one_cannot_be_cancelled(site, api, model):
    cancelled, kept = api.edit(model, fact("Peru")), api.edit(model)
    assert api.cancel(cancelled)["status"] == api.cancel(cancelled)["status"] == "cancelled"
    assert result_of(site.finish(kept))["revision"] == 1
    assert refused(api.post(f"/jobs/{kept['id']}/cancel"), 409)["code"] == "job-finished"


def test_a_running_edit_stops_when_it_is_cancelled(site, api, model, pool):
    job = api.edit(model, **ENDLESS)
    working = pool.submit(site.work)
    api.underway(job)
    assert api.cancel(job)["cancel_requested"]
    working.result()
    assert (api.job(job)["status"], api.head(model)) == ("cancelled", 0)


@on_sqlite
def test_a_worker_that_is_stopped_hands_its_job_back_and_spends_no_attempt(site, api, model, pool):
    job = api.edit(model, **ENDLESS)
    working = pool.submit(site.work)
    api.underway(job)
    site.worker.stopping.set()
    working.result()
    site.worker.stopping.clear()
    assert (api.job(job)["status"], api.job(job)["attempts"]) == ("queued", 0)


def test_a_cancel_at_the_last_moment_still_leaves_no_revision(site, api, model, monkeypatch):
    job = api.edit(model)
    before_committing(monkeypatch, lambda: api.cancel(job))
    assert (site.finish(job)["status"], api.head(model)) == ("cancelled", 0)


def test_an_edit_that_a_rollback_overtakes_is_not_committed(site, api, model, monkeypatch):
    before_committing(monkeypatch, lambda: api.rollback(model, 0))
    assert site.finish(api.edit(model))["error"]["code"] == "rolled-back"
    assert (api.head(model), api.ledger(model)) == (1, [])


def test_a_worker_whose_lease_expired_cannot_commit(site, api, model):
    job = api.edit(model)
    frozen = site.claim(seconds=-1)
    sweep(site.store)
    assert site.claim().job == job["id"]
    with pytest.raises(Interrupted):
        edit_handler.run(Attempt(site.worker, frozen))
    assert (api.job(job)["status"], api.job(job)["attempts"], api.head(model)) == ("running", 2, 0)


def test_the_sweeper_spares_a_live_lease(site, api, model):
    job = api.edit(model)
    site.claim()
    sweep(site.store)
    assert api.job(job)["status"] == "running"


def test_a_job_that_loses_three_workers_fails_and_the_next_one_runs(site, api, model):
    doomed, next_one = api.edit(model), api.edit(model)
    for _ in range(3):
        assert site.claim(seconds=-1).job == doomed["id"]
        sweep(site.store)
    assert api.job(doomed)["error"]["code"] == "attempts-exhausted"
    assert result_of(site.finish(next_one))["revision"] == 1


@on_sqlite
@pytest.mark.parametrize(
    ("error", "code"),
    [(torch.OutOfMemoryError("secret"), "out-of-memory"), (KeyError("secret"), "internal")],
    ids=["out of memory", "a bug"],
)
def test_after_a_failure_the_weights_are_unchanged_and_the_next_job_runs(
    site, api, model, monkeypatch, error, code
):
    def fail_with_a_patch_applied(revision, *arguments):
        monkeypatch.undo()
        revision.drafting(edit(revision, *arguments)[1]).load()
        raise error

    monkeypatch.setattr(edit_handler, "edit", fail_with_a_patch_applied)
    failed, next_one = api.edit(model), api.edit(model)
    assert result_of(site.finish(next_one))["facts"][0]["before"].startswith(" Paris")
    assert api.job(failed)["error"]["code"] == code
    assert "secret" not in json.dumps(api.job(failed))


@on_sqlite
def test_a_device_fault_ends_the_worker_and_another_does_the_job(site, api, model, monkeypatch):
    def fault():
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    before_committing(monkeypatch, fault)
    job = site.finish(api.edit(model))
    faulted, site.worker = site.worker, site.new_worker()
    assert (job["status"], faulted.faulted, faulted.stopping.is_set()) == ("queued", True, True)
    assert (result_of(site.finish(job))["revision"], api.job(job)["attempts"]) == (1, 2)


def test_lists_page_newest_first_without_gaps(api, model):
    ids = [api.edit(model)["id"] for _ in range(5)]
    assert [job["id"] for job in api.items("/jobs", model=model, status="queued", limit=2)] == ids[::-1]
    assert ok(api.get("/edits", params={"model": model, "limit": 5}))["next_cursor"] is None
