"""Waiting, stopping, and two gateways on one database."""

import json
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing

import pytest

from factpatch.app import gateway, listening
from factpatch.app.api import watching
from factpatch.app.client import Client
from factpatch.app.errors import Problem
from factpatch.app.store.changes import Changes
from factpatch.app.store.db import Store
from tests.service.api import UNGATED, WAIT, Api, fact, ok, result_of
from tests.service.servers import POOLED, until
from tests.service.site import on_sqlite
from tests.tiny import KNOWN

FOR_EVER = 10**6


class Second:
    """Another gateway, with connections of its own."""

    def __init__(self, site, stack):
        store, self._serving = Store(site.settings), ExitStack()
        stack.callback(store.engine.dispose)
        stack.enter_context(self._serving)
        listener = self._serving.enter_context(listening.bind("127.0.0.1", 0))
        self._serving.enter_context(gateway.answering(site.settings, store, listener))
        self.url = listening.url_of(listener, anywhere="localhost")
        self.api = stack.enter_context(Api(self.url))

    def stop(self):
        self._serving.close()


@pytest.fixture
def second(site, pool):
    with ExitStack() as stack:
        yield Second(site, stack)


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as made:
        yield made


@pytest.fixture
def waits(site, model, monkeypatch):
    """The watches that have begun to wait. With no ticks, only an announcement can wake one."""
    begun, news = set(), watching.Watch.news
    monkeypatch.setattr(watching, "_TICK_SECONDS", FOR_EVER)
    monkeypatch.setattr(watching.Watch, "news", lambda watch, *args: begun.add(watch) or news(watch, *args))
    yield begun
    # Wakes the watchers' threads, which would otherwise sleep on into other tests.
    monkeypatch.undo()
    site.api.cancel(site.api.edit(model))


def events(text):
    blocks = [dict(line.partition(": ")[::2] for line in block.splitlines()) for block in text.split("\n\n")]
    return [(block["event"], json.loads(block["data"])["status"]) for block in blocks if "event" in block]


def test_waits_and_streams_end_when_another_gateway_ends_the_job(site, api, model, waits, second, pool):
    job = api.edit(model)
    held = pool.submit(second.api.get, f"/jobs/{job['id']}", headers={"Prefer": f"wait={FOR_EVER}"})
    stream = pool.submit(second.api.get, f"/jobs/{job['id']}/events")
    until(lambda: len(waits) == 2)
    api.cancel(job)
    assert ok(held.result())["status"] == "cancelled"
    assert events(stream.result().text) == [
        ("status", "queued"),
        ("status", "cancelled"),
        ("end", "cancelled"),
    ]


@on_sqlite
def test_a_gateway_that_stops_answers_its_waits_and_another_goes_on(site, api, model, waits, second, pool):
    retry = {"Idempotency-Key": model} | WAIT
    held = pool.submit(second.api.post_edit, model, headers=retry)
    [job] = until(lambda: api.items("/edits", model=model))
    stream = pool.submit(second.api.get, f"/jobs/{job['id']}/events")
    until(lambda: len(waits) == 2)
    second.stop()
    assert (held.result().status_code, held.result().headers["location"]) == (202, f"/jobs/{job['id']}")
    assert events(stream.result().text) == [("status", "queued")]
    assert "retry: 1000" in stream.result().text

    site.work()
    assert api.edit(model, headers=retry)["id"] == job["id"]
    resumed = events(api.get(f"/jobs/{job['id']}/events", headers={"Last-Event-ID": "1"}).text)
    assert (resumed[0], resumed[-1]) == (("status", "running"), ("end", "succeeded"))


@on_sqlite
def test_the_client_waits_with_one_request(site, api, model, waits, second, pool):
    job = api.edit(model)
    with Client(second.url) as client:
        waiting = pool.submit(client.wait, client.job(job["id"]))
        until(lambda: waits)
        api.cancel(job)
        with pytest.raises(Problem, match="was cancelled"):
            waiting.result()
    assert len(waits) == 1


@pytest.mark.skipif(POOLED, reason="nothing listens behind a pooler")
@pytest.mark.parametrize("site", ["postgresql"], indirect=True)
def test_a_listener_that_loses_its_connection_makes_another(site, postgres, pool):
    listeners = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'"
    with closing(Changes(site.store.engine)) as changes:
        changes.wait(FOR_EVER)
        postgres.execute(listeners)
        changes.wait(0.01)
        changes.wait(FOR_EVER)
        waiting = pool.submit(changes.wait, FOR_EVER)
        assert wait([waiting], timeout=0.1).not_done
        with site.store.transition():
            pass
        waiting.result()


def test_a_list_shows_the_first_facts_of_a_result_and_each_queued_jobs_place(site, api, model):
    whole = site.finish(api.edit(model, *(fact(country, "Oslo") for country in KNOWN), checks=UNGATED))
    queued = [api.edit(model) for _ in range(2)]
    *waiting, listed = api.items("/edits", model=model)
    assert listed == whole | {"result": result_of(whole) | {"facts": result_of(whole)["facts"][:3]}}
    assert len(result_of(whole)["facts"]) == len(KNOWN)
    assert waiting == [api.job(job) for job in queued[::-1]]
    assert [job["place"] for job in waiting] == [2, 1]
