import hashlib

import pytest
import torch

from factpatch.app.store import revisions
from factpatch.models.lm import loading
from factpatch.models.serving.completion import complete
from tests.service.api import UNGATED, fact, ok, refused, result_of
from tests.service.site import on_sqlite
from tests.tiny import EASY_OPTIONS

FEEBLE = EASY_OPTIONS | {"clamp": 0.001}


def test_an_applied_edit_appends_a_revision_and_enters_the_log_and_the_ledger(site, api, model):
    job = site.finish(api.edit(model, fact(ref="row 7"), note="They moved it"))
    result = result_of(job)
    assert (result["outcome"], result["parent"], result["revision"]) == ("applied", 0, 1)
    assert result["facts"][0]["before"].startswith(" Paris")
    assert result["facts"][0]["after"].startswith(" Rome")
    assert api.items("/edits", model=model) == [ok(api.get(f"/edits/{job['id']}"))] == [job]
    head, base = api.items(f"/models/{model}/revisions")
    assert (head["job"], head["note"], job["request"]["note"]) == (job["id"], *["They moved it"] * 2)
    assert head["digest"] == hashlib.sha256(f"{base['digest']}:{head['patch']}".encode()).hexdigest()
    [entry] = api.items(f"/models/{model}/facts")
    assert (entry["status"], entry["edit"], entry["ref"]) == ("active", job["id"], "row 7")
    assert api.ledger(f"{model}@0") == []


@on_sqlite
@pytest.mark.parametrize(
    ("fields", "outcome"), [({"dry_run": True}, "previewed"), ({"options": FEEBLE}, "rejected")]
)
def test_a_preview_or_a_rejected_edit_leaves_no_revision(site, api, model, fields, outcome):
    result = site.edit(model, **fields)
    assert (result["outcome"], result["revision"]) == (outcome, None)
    assert bool(result["reason"]) == (outcome == "rejected")
    assert (api.head(model), api.ledger(model)) == (0, [])


def test_each_revision_keeps_its_own_view_of_an_overwritten_fact(site, api, model):
    site.edit(model, fact(target="Rome"))
    site.edit(model, fact(target="Oslo") | {"prompt": "The capital of  France is "})
    assert api.ledger(model) == [("Rome", "superseded"), ("Oslo", "active")]
    assert api.ledger(f"{model}@1") == [("Rome", "active")]
    assert [entry["target"] for entry in api.items(f"/models/{model}/facts", status="active")] == ["Oslo"]

    assert api.rollback(model, 1)["revision"] == 3
    assert api.ledger(model) == [("Rome", "active"), ("Oslo", "reverted")]
    api.rollback(model, 2)
    assert api.ledger(model) == api.ledger(f"{model}@2") == [("Rome", "superseded"), ("Oslo", "active")]


@on_sqlite
def test_an_overwrite_that_misses_leaves_the_older_fact_active(site, api, model):
    site.edit(model, fact(target="Rome"))
    site.edit(model, fact(target="Oslo"), options=FEEBLE, checks=UNGATED)
    assert api.ledger(model) == [("Rome", "active"), ("Oslo", "missed")]


@on_sqlite
def test_a_fact_that_a_later_edit_breaks_is_lost(site, api, model):
    site.edit(model, fact(target="Rome"))
    rival = fact(target="Oslo", prompt="The The capital of France is")
    options = EASY_OPTIONS | {"profile": "published"}
    assert site.edit(model, rival, options=options, checks=UNGATED)["lost"]
    assert api.ledger(model) == [("Rome", "lost"), ("Oslo", "active")]


def test_a_result_holds_100_facts_and_the_pages_hold_them_all(site, api, model):
    job = site.finish(api.edit(model, *(fact(ref=str(row)) for row in range(130))))
    assert (len(job["result"]["facts"]), job["result"]["counts"]["held"]) == (100, 130)
    paged = api.items(f"/edits/{job['id']}/facts", limit=50)
    assert [report["ref"] for report in paged] == [str(row) for row in range(130)]
    assert api.ledger(model) == [("Rome", "active")]


def test_text_is_stored_as_it_was_sent(site, api, model):
    odd = {"prompt": "The set {1, 2} of 长城 %s '; -- is", "subject": "长城", "target": "{0} \\ 🎉"}
    site.edit(model, odd, note="\x1b[2J :note", checks=UNGATED)
    [entry] = api.items(f"/models/{model}/facts")
    assert {name: entry[name] for name in odd} == odd
    assert api.items(f"/models/{model}/revisions")[0]["note"] == "\x1b[2J :note"


@on_sqlite
def test_a_fact_that_does_not_fit_the_context_fails_its_job_by_its_index(site, api, model):
    error = site.finish(api.edit(model, fact(), fact("Peru", "Rome " * 300)))["error"]
    assert (error["status"], error["errors"][0]["field"]) == (422, "facts.1")


@on_sqlite
def test_after_a_rollback_to_0_the_weights_are_the_bases_bit_for_bit(site, api, model, checkpoints):
    def served():
        with site.store.read() as session:
            weights = revisions.weights(session, model, None)
        with site.worker.loaded.hold([weights]) as [lm]:
            complete(lm, site.worker.loaded.patches(weights), ["The"], max_tokens=1)
            return lm.model.state_dict()

    def is_base(state):
        return all(torch.equal(tensor, state[name]) for name, tensor in base.items())

    base = loading.load(checkpoints / "a/tiny").model.state_dict()
    site.edit(model, fact("France"))
    site.edit(model, fact("Peru", "Oslo"))
    assert not is_base(served())
    api.rollback(model, 0)
    assert is_base(served())


def test_an_edit_after_a_rollback_builds_on_the_restored_revision(site, api, model):
    site.edit(model, fact("France"))
    site.edit(model, fact("Peru", "Oslo"))
    api.rollback(model, 1)
    assert site.edit(model, fact("Peru", "Tokyo"))["facts"][0]["before"].startswith(" Lima")
    patches = {revision["number"]: revision["patch"] for revision in api.items(f"/models/{model}/revisions")}
    with site.store.read() as session:
        assert revisions.weights(session, model, 4).patches == [patches[1], patches[4]]


def test_a_rollback_is_done_at_once_and_fails_the_unfinished_edits(site, api, model):
    running, queued, preview = api.edit(model), api.edit(model), api.edit(model, dry_run=True)
    site.claim()
    reply = api.post(f"/models/{model}/rollback", json={"to": 0})
    assert reply.status_code == 200
    assert result_of(reply.json())["interrupted"] == [running["id"], queued["id"]]
    assert [api.job(edit)["error"]["status"] for edit in (running, queued)] == [409, 409]
    assert result_of(site.finish(preview))["outcome"] == "previewed"


@on_sqlite
@pytest.mark.parametrize(
    ("suffix", "headers"), [("", {"If-Match": '"0"'}), ("", {"If-Match": "0"}), ("@0", {})]
)
def test_an_edit_that_expects_a_revision_is_made_on_no_other(site, api, model, suffix, headers):
    first, second = (api.edit(model + suffix, headers=headers) for _ in range(2))
    assert result_of(site.finish(first))["revision"] == 1
    assert api.job(second)["error"]["code"] == "head-moved"
    assert "is at 1" in refused(api.post_edit(model + suffix, headers=headers), 412)["detail"]


@on_sqlite
def test_an_if_match_that_names_no_revision_is_refused(api, model):
    assert (
        refused(api.post_edit(model, headers={"If-Match": "latest"}), 422)["errors"][0]["value"] == "latest"
    )


@on_sqlite
def test_a_damaged_patch_is_reported_and_a_rollback_gets_past_it(site, api, model):
    site.edit(model, fact("Egypt", "Berlin"))
    digest = api.items(f"/models/{model}/revisions")[0]["patch"]
    [path] = site.settings.artifacts_folder.rglob(digest)
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    assert site.finish(api.edit(model))["error"]["code"] == "artifact-damaged"
    api.rollback(model, 0)
    assert site.edit(model)["outcome"] == "applied"
