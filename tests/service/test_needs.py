"""What a job lacks is made by a job of its own."""

import pytest

from factpatch.models.specs.base import Refusal
from factpatch.models.specs.needs import ControlsNeed, LabelledDetectorNeed
from factpatch.workers.handlers import build as build_handler
from tests.service.api import ok, result_of
from tests.service.site import on_sqlite
from tests.tiny import EASY_OPTIONS, KNOWN

CORPUS = "\n".join(f"The capital of {country} is {city} ." for country, city in KNOWN.items()) * 200


@pytest.fixture
def waiting(site, api, unseen):
    """Edits of two names for the same new weights, which wait for their statistics."""
    edits = [api.edit(name) for name in [site.register(unseen), site.register(unseen)]]
    for _ in edits:
        site.step()
    return [api.job(edit) for edit in edits]


def upload(api, content, name="corpus.txt"):
    return api.post("/datasets", files={"file": (name, content)})


def test_jobs_share_the_job_that_they_wait_for_and_spend_no_attempt(site, api, waiting):
    [needed] = {edit["waiting_for"] for edit in waiting}
    assert [(edit["status"], edit["attempts"]) for edit in waiting] == [("queued", 0)] * 2
    assert needed in waiting[0]["message"]
    site.work()
    assert [(result_of(api.job(edit))["revision"], api.job(edit)["attempts"]) for edit in waiting] == [
        (1, 1)
    ] * 2
    built = [
        job["request"]["kind"]
        for edit in waiting
        for job in api.items("/jobs", model=edit["model"], kind="build")
    ]
    assert sorted(built) == ["samples", "statistics"]


def test_cancelling_spares_the_needed_job_until_nobody_waits(api, waiting):
    needed = waiting[0]["waiting_for"]
    api.cancel(waiting[0])
    assert api.job(needed)["status"] == "queued"
    api.cancel(waiting[1])
    assert api.job(needed)["status"] == "cancelled"


def test_jobs_fail_with_the_cause_when_the_needed_job_fails(site, api, waiting, monkeypatch):
    def refuse(*_, **__):
        raise Refusal("too-little-text", "There is too little text.")

    monkeypatch.setattr(build_handler, "build", refuse)
    site.work()
    for error in (api.job(edit)["error"] for edit in waiting):
        assert error["code"] == "too-little-text"
        assert waiting[0]["waiting_for"] in error["detail"]


@on_sqlite
def test_jobs_fail_when_the_needed_job_is_cancelled(api, waiting):
    api.cancel(api.job(waiting[0]["waiting_for"]))
    assert [api.job(edit)["error"]["code"] for edit in waiting] == ["dependency-cancelled"] * 2


@on_sqlite
def test_retiring_one_name_spares_what_another_waits_for(api, waiting):
    ok(api.delete(f"/models/{waiting[0]['model']}"))
    assert api.job(waiting[1]["waiting_for"])["status"] == "queued"


def test_the_same_text_is_the_same_dataset(api):
    first, again = upload(api, CORPUS.encode()), upload(api, CORPUS.encode("utf-8-sig"))
    assert (first.status_code, first.json()["size"]) == (201, len(CORPUS))
    assert first.json() == again.json() == ok(api.get(first.headers["location"]))
    assert first.json() in api.items("/datasets")


@on_sqlite
def test_an_uploaded_corpus_gets_statistics_of_its_own(site, api, model):
    corpus = ok(upload(api, CORPUS.encode()))["id"]
    assert site.edit(model, options=EASY_OPTIONS | {"corpus": corpus})["outcome"] == "applied"
    assert [job["request"]["corpus"] for job in api.items("/jobs", model=model, kind="build")] == [corpus]


@on_sqlite
def test_an_edit_with_an_unknown_corpus_names_it(site, api, model):
    job = site.finish(api.edit(model, options=EASY_OPTIONS | {"corpus": "absent"}))
    assert "no dataset 'absent'" in job["error"]["detail"]


@on_sqlite
def test_after_a_new_recipe_its_artifact_is_made_anew_and_a_trained_one_still_serves(
    site, api, model, monkeypatch
):
    def built():
        return [job["request"]["kind"] for job in api.items("/jobs", model=model, kind="build")]

    labelled = {
        label: [{"prompt": f"{number} You can visit {country}"} for number in range(20)]
        for label, country in (("edited", "France"), ("unedited", "Japan"))
    }
    trained = site.finish(ok(api.post("/detectors", json={"model": model} | labelled)))["id"]
    result_of(site.finish(api.audit(model, detector_id=trained)))
    before = built()
    for kind in (ControlsNeed, LabelledDetectorNeed):
        monkeypatch.setattr(kind, "recipe", kind.recipe + 1)
    result_of(site.finish(api.audit(model, detector_id=trained)))
    assert built() == ["controls", *before]
