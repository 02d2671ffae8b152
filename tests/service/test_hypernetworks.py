import pytest

from factpatch.app.store import claims, garbage
from factpatch.models.editors.hypernetwork import training
from factpatch.workers.supplies import StoredCheckpoints
from tests.service.api import UNGATED, fact, ok, refused, result_of
from tests.service.site import on_sqlite
from tests.tiny import KNOWN

STEPS = 4
FACTS = [
    fact(country, "Oslo", paraphrases=[f"The largest city of {country} is"], neighbors=["The Tower lies in"])
    for country in KNOWN
]


class Crash(BaseException):
    """Passes every handler, so that nothing is settled, as when a process is killed."""


def post_training(api, model, **fields):
    body = {"model": model, "method": "mend", "facts": FACTS, "steps": STEPS} | fields
    return api.post("/hypernetworks", json=body)


def train(site, model, **fields):
    job = site.finish(ok(post_training(site.api, model, **fields)))
    result_of(job)
    return job


def mend(api, model, **options):
    return api.edit(model, method="mend", options=options, checks=UNGATED)


def patch_of(site, model, **options):
    result_of(site.finish(mend(site.api, model, **options)))
    digest = site.api.items(f"/models/{model}/revisions")[0]["patch"]
    site.api.rollback(model, 0)
    return digest


def checkpoint_every_step(monkeypatch, before_the_second):
    """Returns the list of the steps that get as far as a checkpoint."""
    steps, save = [], StoredCheckpoints.save

    def record(self, state):
        steps.append(state.summary["steps"])
        if len(steps) == 2:
            before_the_second()
        save(self, state)

    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(StoredCheckpoints, "save", record)
    return steps


def test_a_training_keeps_its_facts_its_curve_and_its_summary(site, api, model):
    job = train(site, model)
    shown = ok(api.get(f"/hypernetworks/{job['id']}"))
    assert shown["result"]["summary"]["steps"] == STEPS
    assert shown["curve"][-1]["metrics"]["loss"] == pytest.approx(
        job["result"]["summary"]["curve"][-1]["loss"]
    )
    assert api.items("/hypernetworks", model=model) == [job]
    dataset = ok(api.get(f"/datasets/{job['request']['dataset']}"))
    assert (dataset["kind"], dataset["size"]) == ("facts", len(FACTS))


@on_sqlite
def test_an_edit_uses_the_newest_hypernetwork_unless_it_names_one(site, model):
    older, newer = (train(site, model, seed=seed)["id"] for seed in (1, 2))
    default = patch_of(site, model)
    assert patch_of(site, model, hypernetwork=older) != default == patch_of(site, model, hypernetwork=newer)


@on_sqlite
def test_an_edit_with_no_hypernetwork_starts_one_and_says_how_long_it_will_take(site, api, unseen):
    edit = mend(api, site.register(unseen))
    site.step()
    edit = api.job(edit)
    assert "MEND hypernetwork), which will take about 10 minutes" in edit["message"]
    assert (edit["seconds_left"], api.job(edit["waiting_for"])["kind"]) == (600, "hypernetwork")


@on_sqlite
@pytest.mark.parametrize("named", [False, True])
def test_an_edit_waits_for_the_training_that_was_asked_for_and_cancelling_it_spares_that(
    site, api, unseen, named
):
    model = site.register(unseen)
    asked = ok(post_training(api, model))
    edit = mend(api, model, hypernetwork=asked["id"] if named else None)
    site.step()
    assert api.job(edit)["waiting_for"] == asked["id"]
    api.cancel(edit)
    assert api.job(asked)["status"] == "queued"


@on_sqlite
def test_a_hypernetwork_that_is_unknown_or_for_other_weights_is_refused(site, api, model, unseen):
    trained, other = train(site, model)["id"], site.register(unseen)
    assert site.finish(mend(api, other, hypernetwork=trained))["error"]["code"] == "other-weights"
    assert site.finish(mend(api, model, hypernetwork="absent"))["error"]["code"] == "not-trained"


def test_training_gives_way_to_an_edit_and_goes_on_from_its_checkpoint(site, api, model, monkeypatch):
    saves = checkpoint_every_step(monkeypatch, lambda: api.edit(model))
    job = train(site, model)
    [edit] = api.items("/edits", model=model)
    assert job["started_at"] < edit["finished_at"] < job["finished_at"]
    assert (result_of(edit)["revision"], job["attempts"], saves) == (1, 1, [1, 2, 3, 4])


@on_sqlite
def test_training_resumes_after_a_crash_and_its_checkpoint_is_then_removed(site, api, model, monkeypatch):
    def crash():
        raise Crash

    saves = checkpoint_every_step(monkeypatch, crash)
    job = ok(post_training(api, model))
    with pytest.raises(Crash):
        site.work()
    with site.store.transition() as session:
        for held in claims.running(session):
            claims.lose(session, held, "its worker died")
    job = site.finish(job)
    assert (result_of(job)["summary"]["steps"], job["attempts"], saves) == (STEPS, 2, [1, 2, 2, 3, 4])
    assert job["id"] in site.store.blobs.checkpointed_jobs()
    garbage.collect(site.store, grace_hours=1)
    assert site.store.blobs.checkpointed_jobs() == set()


@on_sqlite
def test_training_facts_come_from_one_place_that_holds_facts(api, model):
    text = ok(api.post("/datasets", files={"file": ("a.txt", b"Some text")}))["id"]
    assert "not both" in refused(post_training(api, model, dataset=text), 422)["detail"]
    assert refused(post_training(api, model, dataset=text, facts=None), 422)["code"] == "wrong-dataset"
