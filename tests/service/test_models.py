import json
import shutil

import pytest

from factpatch.app.errors import Invalid
from factpatch.app.sources import check_links
from factpatch.models.lm import loading
from tests.service.api import ok, refused, result_of
from tests.service.site import on_sqlite


def test_a_registered_model_is_pinned_at_revision_0(site, api, checkpoints):
    reply = api.post("/models", json={"name": "pinned", "source": str(checkpoints / "a/tiny")})
    assert (reply.status_code, reply.headers["location"]) == (202, f"/jobs/{reply.json()['id']}")
    assert ok(api.get("/models/pinned"))["status"] == "registering"
    site.work()
    model, [base] = ok(api.get("/models/pinned")), api.items("/models/pinned/revisions")
    assert (model["status"], model["head"], model["checkpoint"]["architecture"]) == ("ready", 0, "gpt2")
    assert base["digest"] == loading.inspect(checkpoints / "a/tiny").digests.combined
    assert "pinned" in [served["id"] for served in ok(api.get("/v1/models"))["data"]]


def test_an_edit_sent_during_the_registration_waits_for_it(site, api, checkpoints):
    registration = api.register("early", checkpoints / "a/tiny")
    edit = api.edit("early")
    assert edit["waiting_for"] == registration["id"]
    assert result_of(site.finish(edit))["revision"] == 1


@on_sqlite
def test_an_unsupported_architecture_is_refused_by_name_and_frees_the_name(site, api, unseen, checkpoints):
    config = json.loads((unseen / "config.json").read_text())
    (unseen / "config.json").write_text(json.dumps(config | {"model_type": "mamba"}))
    api.register("retried", unseen)
    edit = site.finish(api.edit("retried"))
    model = ok(api.get("/models/retried"))
    assert (model["status"], edit["status"]) == ("failed", "failed")
    assert "mamba" in model["error"]["detail"]
    assert "mamba" in edit["error"]["detail"]
    assert refused(api.post_edit("retried"), 409)["code"] == "model-failed"
    result_of(site.finish(api.register("retried", checkpoints / "a/tiny")))


@on_sqlite
def test_a_missing_folder_is_named(site, api, checkpoints):
    assert site.finish(api.register("lost", checkpoints / "absent"))["error"]["code"] == "no-such-folder"


@on_sqlite
def test_a_folder_outside_the_roots_is_refused_however_it_is_spelt(api, checkpoints, tmp_path):
    outside = shutil.copytree(checkpoints / "a/tiny", tmp_path / "tiny")
    (checkpoints / "link").symlink_to(outside)
    for source in (outside, checkpoints / "link", checkpoints / "..", f"{checkpoints}-sibling"):
        reply = api.post("/models", json={"name": "outside", "source": str(source)})
        assert refused(reply, 422)["code"] == "outside-model-roots"
    refused(api.get("/models/outside"), 404)


@on_sqlite
@pytest.mark.parametrize("name", ["", "a@1", "a/b", "..", "none", "a\n", "x" * 65])
def test_a_name_that_could_not_be_used_is_refused(api, checkpoints, name):
    problem = refused(api.post("/models", json={"name": name, "source": str(checkpoints / "a/tiny")}), 422)
    assert problem["errors"][0]["field"] == "name"


def test_retiring_cancels_the_jobs_and_keeps_the_log_and_the_name(site, api, model, checkpoints):
    site.edit(model)
    queued = api.edit(model)
    assert ok(api.delete(f"/models/{model}"))["status"] == "retired"
    assert api.job(queued)["status"] == "cancelled"
    assert api.ledger(model) == [("Rome", "active")]
    refused(api.post_edit(model), 410)
    again = api.post("/models", json={"name": model, "source": str(checkpoints / "b/tiny")})
    assert refused(again, 409)["code"] == "name-taken"
    assert model not in [served["id"] for served in ok(api.get("/v1/models"))["data"]]


@on_sqlite
def test_a_worker_reads_nothing_outside_its_own_roots(site, api, unseen, tmp_path, monkeypatch):
    monkeypatch.setattr(site, "worker", site.new_worker(model_roots=[tmp_path]))
    monkeypatch.setattr(loading, "inspect", lambda _: pytest.fail("The folder was read"))
    assert site.finish(api.register("unseen", unseen))["error"]["code"] == "outside-model-roots"


@on_sqlite
def test_statistics_follow_the_weights_and_not_the_name(site, api, model, checkpoints):
    site.edit(model)
    namesake = site.register(checkpoints / "b/tiny")
    site.edit(namesake)
    assert api.items("/jobs", model=model, kind="build") == []
    assert "statistics" in [
        job["request"]["kind"] for job in api.items("/jobs", model=namesake, kind="build")
    ]

    twin = site.register(checkpoints / "b/tiny")
    site.worker = site.new_worker()
    site.edit(twin)
    patches = [api.items(f"/models/{name}/revisions")[0]["patch"] for name in (model, namesake, twin)]
    assert patches[0] != patches[1] == patches[2]


@pytest.mark.parametrize(("repository", "allowed"), [("models--acme--tiny", True), ("tiny", False)])
def test_a_snapshot_may_link_to_the_blobs_that_the_hubs_cache_shares(tmp_path, repository, allowed):
    snapshot, own, shared = (
        tmp_path / part for part in (f"{repository}/snapshots/abc", f"{repository}/blobs", "blobs/ab")
    )
    for folder in (snapshot, own, shared):
        folder.mkdir(parents=True)
    (shared / "abcd").touch()
    (own / "etag").symlink_to("../../blobs/ab/abcd")
    (snapshot / "model.safetensors").symlink_to("../../blobs/etag")
    if allowed:
        check_links(snapshot, [snapshot])
        (snapshot / "config.json").symlink_to("../../../token")
    with pytest.raises(Invalid, match="config.json" if allowed else "model.safetensors"):
        check_links(snapshot, [snapshot])
