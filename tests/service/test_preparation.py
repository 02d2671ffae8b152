"""A new model's statistics are made before its first edit, and in nobody's way."""

import pytest

from factpatch.workers.attempt import Attempt
from factpatch.workers.handlers import build as build_handler
from factpatch.workers.runner import drain, run
from tests.service.api import ok, result_of
from tests.service.servers import until
from tests.service.site import on_sqlite


def registered(site, source, **settings):
    """The name, after a worker with these settings has done its registration and nothing else."""
    job = site.api.register(source.name, source)
    run(Attempt(site.new_worker(**{"prepare": True, "lanes": ["batch"]} | settings), site.claim()))
    result_of(site.api.job(job))
    return source.name


def builds(api, model):
    return {job["request"]["kind"]: job for job in api.items("/jobs", model=model, kind="build")}


@on_sqlite
def test_the_first_edit_of_a_prepared_model_waits_for_nothing(site, api, unseen):
    model = registered(site, unseen)
    drain(site.worker)
    prepared = builds(api, model)
    assert result_of(prepared["preparation"])["summary"] == {"editor": "precise"}
    fact = {"prompt": "The capital of France is", "target": "Rome"}
    edit = ok(api.post("/edits", json={"model": model, "facts": [fact], "method": "precise"}))
    site.step()
    assert (api.job(edit)["status"], builds(api, model)) == ("succeeded", prepared)


@on_sqlite
@pytest.mark.parametrize("settings", [{"prepare": False}, {"lanes": ["interactive", "batch"]}], ids=str)
def test_nothing_is_prepared_if_that_is_off_or_would_hold_up_questions(site, api, unseen, settings):
    assert builds(api, registered(site, unseen, **settings)) == {}


def test_a_preparation_gives_way_until_an_edit_waits_for_it(site, api, model, unseen, monkeypatch):
    new = registered(site, unseen)
    site.step()
    samples, edits = api.job(builds(api, new)["preparation"]["waiting_for"]), []
    while samples["request"]["kind"] != "samples":
        site.step()
        samples = api.job(api.job(samples)["waiting_for"])

    def endless(need, revision, progress, *_, **__):
        edits.append(api.edit(new))
        until(lambda: progress("sampling", 0, 1))

    with monkeypatch.context() as patched:
        patched.setattr(build_handler, "build", endless)
        site.step()
    assert [api.job(samples)[name] for name in ("status", "attempts")] == ["queued", 0]

    while api.job(edits[0])["waiting_for"] is None or builds(api, new)["statistics"]["waiting_for"] is None:
        site.step()
    later = api.edit(model)
    assert builds(api, new)["statistics"]["waiting_for"] == samples["id"]
    assert api.job(samples)["place"] < api.job(later)["place"]
