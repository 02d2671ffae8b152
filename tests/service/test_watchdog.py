"""Worker processes: jobs that hang or kill them, and how they are stopped, woken and replaced."""

import os
import signal
import socket
import sys
import threading
from datetime import timedelta
from functools import partial

import pytest
import rq
from redis import Redis

from factpatch.app import supervisor
from factpatch.app.store.db import Store
from factpatch.app.store.sweeper import sweep
from factpatch.app.store.tables import WorkerRow, now
from factpatch.workers import attempt
from factpatch.workers.handlers import edit as handler
from tests.service import forking
from tests.service.api import ENDLESS, fact, result_of
from tests.service.servers import free_port, is_running, redis_server, until
from tests.service.site import on_sqlite

pytestmark = on_sqlite
CURSED = fact("Peru")


def curse(harm):
    """In the worker: an edit of that one fact hangs as in a stuck kernel, or is killed as for its memory."""
    edit = handler.edit

    def cursed(revision, spec, progress):
        if spec.facts[0].subject == CURSED["subject"]:
            if harm == "kills":
                os.kill(os.getpid(), signal.SIGKILL)
            progress("hanging", 0, 1)
            if harm == "stalls":
                # Only now, since a busy machine may be as slow to load a model.
                progress.__self__._stall_at = 0
            threading.Event().wait()
        return edit(revision, spec, progress)

    handler.edit, attempt._SHUTDOWN_SECONDS = cursed, 0.5


def worker(site, harm, **settings):
    return forking.worker(
        site.settings.model_copy(update={"lanes": ["batch"]} | settings), partial(curse, harm)
    )


def hanging(api, job):
    return api.when(job, lambda state: "hanging" in state["message"])


@pytest.mark.parametrize(
    ("harm", "code", "cause"),
    [("stalls", 1, "it stopped making progress"), ("kills", -signal.SIGKILL, "its worker stopped answering")],
)
def test_a_job_that_ends_each_of_its_workers_fails_and_the_next_one_runs(site, api, model, harm, code, cause):
    doomed, next_one = api.edit(model, CURSED), api.edit(model)
    for _ in range(3):
        with worker(site, harm, lease_seconds=2) as child:
            assert forking.exit_code(child) == code
        until(lambda: sweep(site.store) or api.job(doomed)["status"] != "running")
    assert f"tried 3 times, and the last time {cause}" in api.job(doomed)["error"]["detail"]
    assert result_of(site.finish(next_one))["revision"] == 1
    until(lambda: api.items("/workers") == [])


def test_a_job_that_makes_no_progress_for_the_stated_time_ends_its_worker(site, api, model):
    job = api.edit(model, CURSED)
    with worker(site, "hangs", stall_seconds=1) as child:
        assert forking.exit_code(child) == 1
    assert (api.job(job)["status"], api.job(job)["attempts"], api.items("/workers")) == ("queued", 1, [])


def test_a_job_that_is_deaf_to_a_cancel_ends_its_worker(site, api, model):
    job = api.edit(model, CURSED)
    with worker(site, "hangs", cancel_seconds=0.5) as child:
        api.cancel(hanging(api, job))
        assert forking.exit_code(child) == 1
    assert (api.job(job)["status"], api.head(model), api.items("/workers")) == ("cancelled", 0, [])


@pytest.mark.parametrize("deaf", [False, True], ids=["at its next step", "by force"])
def test_sigterm_hands_the_job_back_and_spends_no_attempt(site, api, model, deaf):
    job = api.edit(model, CURSED) if deaf else api.edit(model, **ENDLESS)
    with worker(site, "hangs") as child:
        hanging(api, job) if deaf else api.underway(job)
        child.terminate()
        assert forking.exit_code(child) == 0
    assert (api.job(job)["status"], api.job(job)["attempts"], api.items("/workers")) == ("queued", 0, [])


def test_redis_wakes_a_worker_that_takes_only_some_models(site, api, model):
    with redis_server(free_port()) as url, Redis.from_url(url) as redis:
        store = Store(site.settings.model_copy(update={"redis_url": url}))
        with worker(site, None, redis_url=url, worker_models=[model]):
            until(lambda: rq.Worker.count(redis))
            job = api.edit(model, dry_run=True)
            sweep(store)
            assert result_of(api.ended(job))["outcome"] == "previewed"


@pytest.fixture
def stuck(site, tmp_path, monkeypatch):
    """The supervisor's child is a process that only SIGKILL ends. This enters it as a busy worker."""
    script = (
        "import os, signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); "
        f"os.mkdir(f'{tmp_path}/{{os.getpid()}}'); time.sleep(600)"
    )
    monkeypatch.setattr(supervisor, "WORKER_COMMAND", [sys.executable, "-c", script])
    monkeypatch.setattr(supervisor, "_STOP_SECONDS", 0.1)
    monkeypatch.setattr(supervisor, "_SECONDS_BETWEEN_STARTS", 0)

    def enter(seconds):
        pid = int(until(lambda: list(tmp_path.iterdir()))[0].name)
        times = {"started_at": now(), "seen_at": now(), "lease_until": now() + timedelta(seconds=seconds)}
        with site.store.write() as session:
            session.add(
                WorkerRow(
                    id="idle", host=socket.gethostname(), pid=pid, lanes=[], models=[], token="", **times
                )
            )
        site.claim()
        return pid

    return enter


def test_a_worker_that_serve_must_kill_to_stop_costs_its_job_no_attempt(site, api, model, stuck):
    job = api.edit(model)
    with supervisor.supervising(site.settings.model_copy(update={"workers": 1}), site.store):
        pid = stuck(600)
    assert (is_running(pid), api.job(job)["status"], api.job(job)["attempts"]) == (False, "queued", 0)


def test_serve_replaces_a_frozen_worker(site, api, model, stuck, tmp_path):
    job, settings = api.edit(model), site.settings.model_copy(update={"workers": 1, "lease_seconds": 1})
    with supervisor.supervising(settings, site.store):
        pid = stuck(2)
        until(lambda: len(list(tmp_path.iterdir())) == 2)
    assert (is_running(pid), api.job(job)["status"], api.job(job)["attempts"]) == (False, "queued", 1)
