import pytest
from sqlalchemy import event

from factpatch.app.store import ledger, revisions
from factpatch.app.store.jobs import get as get_job
from factpatch.models.specs.facts import WrittenFact
from tests.service.api import UNGATED, fact, ok, refused, result_of
from tests.service.site import on_sqlite
from tests.tiny import EASY_OPTIONS


def tag(api, model, name, revision, **more):
    return api.put(f"/models/{model}/tags/{name}", json={"revision": revision}, **more)


def test_a_tag_stays_on_its_revision_while_edits_go_on(site, api, model):
    site.edit(model, fact(target="Rome"))
    ok(tag(api, model, "live", 1))
    site.edit(model, fact(target="Oslo"))
    assert api.ledger(f"{model}@live") == [("Rome", "active")]
    assert ok(api.get(f"/models/{model}/revisions/live"))["tags"] == ["live"]
    assert "is at 2" in refused(api.post_edit(f"{model}@live"), 412)["detail"]
    assert api.audit(f"{model}@live")["message"] and site.claim().revision == 1

    ok(tag(api, model, "next", 2))
    assert (
        "is at revision 1"
        in refused(tag(api, model, "live", "next", headers={"If-Match": "0"}), 412)["detail"]
    )
    ok(tag(api, model, "live", "next", headers={"If-Match": '"1"'}))
    ok(api.delete(f"/models/{model}/tags/live"))
    moves = api.items(f"/models/{model}/tags/live/history")
    assert [(move["previous"], move["revision"]) for move in moves] == [(2, None), (1, 2), (None, 1)]
    assert ok(api.get(f"/models/{model}"))["tags"] == {"next": 2}
    assert refused(api.get(f"/models/{model}@live/facts"), 404)["code"] == "unknown-tag"


@on_sqlite
def test_a_tag_that_stays_where_it_is_takes_a_new_note(api, model):
    for note in (None, "Approved", "Approved", None):
        ok(api.put(f"/models/{model}/tags/live", json={"revision": 0, "note": note}))
    assert ok(api.get(f"/models/{model}/tags/live"))["note"] == "Approved"
    assert [move["note"] for move in api.items(f"/models/{model}/tags/live/history")] == ["Approved", None]


def test_edits_and_previews_tell_what_later_revisions_did_to_them(site, api, model):
    def fates(path, **params):
        return [each["fate"] and tuple(each["fate"].values()) for each in api.items(path, **params)][::-1]

    previews = [site.finish(api.edit(model, dry_run=True)) for _ in range(2)]
    assert fates("/edits", model=model) == [None, None]
    ok(api.post(f"/edits/{previews[1]['id']}/commit"))
    second = site.finish(api.edit(model, fact("Peru", "Oslo")))
    site.finish(ok(api.post(f"/edits/{second['id']}/revert")))
    api.rollback(model, 0)
    undone = [("rolled_back", 4), ("reverted", 3)]
    assert fates("/edits", model=model) == [("outdated", 1), ("applied", 1), *undone]
    assert fates(f"/models/{model}/revisions") == [None, *undone, None, None]
    assert api.job(second)["fate"] == ok(api.get(f"/models/{model}/revisions/2"))["fate"] is not None
    api.rollback(model, 2)
    assert fates(f"/models/{model}/revisions") == [None] * 6


@on_sqlite
@pytest.mark.parametrize(
    ("name", "revision", "status"), [("7", 0, 422), ("a", 1, 404), ("a", -1, 422), ("a", True, 422)]
)
def test_a_bad_tag_is_refused(api, model, name, revision, status):
    refused(tag(api, model, name, revision), status)
    assert api.items(f"/models/{model}/tags") == []


@on_sqlite
def test_a_rollback_lists_the_tags_that_still_serve_what_it_undid(site, api, model):
    site.edit(model, fact("France"))
    site.edit(model, fact("Peru", "Oslo"))
    for name, revision in {"base": 0, "good": 1, "live": 2}.items():
        ok(tag(api, model, name, revision))
    result = api.rollback(model, "good")
    assert [(each["name"], each["revision"]) for each in result["tags_left_behind"]] == [("live", 2)]
    assert api.rollback(model, 2)["tags_left_behind"] == []


@on_sqlite
def test_each_revision_shows_its_health(site, api, model):
    site.edit(model, fact("France"))
    checks = {check["name"]: check["value"] for check in site.edit(model, fact("Peru", "Oslo"))["checks"]}
    api.rollback(model, 1)
    back, second, first, base = (each["health"] for each in api.items(f"/models/{model}/revisions"))
    assert (second["base_perplexity"], second["retained"]) == (checks["base_perplexity"], checks["retained"])
    assert (base["base_perplexity"], first["retained"], second["facts"]["active"]) == (1, None, 2)
    assert back == first | {"facts": first["facts"] | {"reverted": 1}}


def test_a_preview_is_committed_without_a_worker_while_the_head_stands(site, api, model):
    first, second = (
        site.finish(api.edit(model, fact(target=city), dry_run=True)) for city in ("Rome", "Oslo")
    )
    queued = api.edit(model)
    assert refused(api.post(f"/edits/{first['id']}/commit"), 409)["code"] == "head-moving"
    api.cancel(queued)

    job = ok(api.post(f"/edits/{first['id']}/commit", json={"note": "Approved"}))
    assert result_of(job) == first["result"] | {"outcome": "applied", "revision": 1}
    assert job["request"]["preview"] == first["id"]
    assert api.items(f"/models/{model}/revisions")[0]["note"] == "Approved"
    assert api.ledger(model) == [("Rome", "active")]
    assert site.edit(model, dry_run=True)["facts"][0]["before"] == first["result"]["facts"][0]["after"]
    codes = [refused(api.post(f"/edits/{each['id']}/commit"), 409)["code"] for each in (first, second, job)]
    assert codes == ["head-moved", "head-moved", "not-a-preview"]


def test_a_diff_lists_added_changed_and_removed_facts(site, api, model):
    def diff(**params):
        changes = api.items(f"/models/{model}/diff", limit=1, **params)
        return {(c["change"], *(c[side] and c[side]["target"] for side in ("old", "new"))) for c in changes}

    site.edit(model, fact("France", "Rome"), fact("Japan", "Lima"))
    site.edit(model, fact("France", "Oslo"), fact("Japan", "Lima"), fact("Peru", "Cairo"))
    assert diff() == {("changed", "Rome", "Oslo"), ("added", None, "Cairo")}
    assert diff(old=2, new=1) == {("changed", "Oslo", "Rome"), ("removed", "Cairo", None)}
    api.rollback(model, 1)
    assert diff(old=1) == set()
    assert ok(api.get(f"/models/{model}/diff?old=0"))["counts"] == {"added": 2, "changed": 0, "removed": 0}


def test_a_ledger_of_10000_facts_is_searched_and_paged(site, api, model):
    odd = {7: "The 100% ZU\u0308RICH_1 is", 8: "The 1000 Zürich-1 is"}
    facts = [
        ledger.Entered(
            WrittenFact(prompt=odd.get(n, f"Item {n} is"), target="Rome", method="memit"), f"r{n}", True
        )
        for n in range(10_000)
    ]
    edit = site.finish(api.edit(model, dry_run=True))["id"]
    with site.store.transition() as session:
        job = get_job(session, edit)
        revisions.append(session, job, "edit", 0, ledger.enter(session, job, 1, facts), {})

    def refs(**params):
        return [entry["ref"] for entry in api.items(f"/models/{model}/facts", **params)]

    assert refs(q="zürich") == ["r7", "r8"]
    assert refs(q="100%") == refs(q="h_1") == ["r7"]
    assert refs(q="rome R999", limit=4, order="newest") == [*(f"r999{n}" for n in range(9, -1, -1)), "r999"]
    assert refs(q="item", edit="another") == []
    assert refs(edit=edit, limit=1000) == [fact.ref for fact in facts]


@on_sqlite
def test_facts_move_to_a_new_base_and_those_already_true_are_reported(site, api, model, checkpoints):
    site.edit(model, fact("France", "Oslo"))
    site.edit(model, fact("France", "Rome", ref="a"), fact("Peru", "Lima", system_prompt="Be brief."))
    ok(tag(api, model, "live", 2))
    api.rollback(model, 0)
    new = site.register(checkpoints / "a/tiny")
    assert refused(api.post_edit(new, facts=None, facts_from=model), 422)["code"] == "no-facts"
    ok(api.delete(f"/models/{model}"))

    job = site.finish(api.edit(new, facts=None, facts_from=f"{model}@live"))
    assert job["request"]["facts_from"] == f"{model}@2"
    shown = [(f["target"], f["already_held"], f["ref"], f["system_prompt"]) for f in result_of(job)["facts"]]
    assert shown == [("Rome", False, "a", None), ("Lima", True, None, "Be brief.")]


@on_sqlite
def test_an_edit_takes_its_facts_from_exactly_one_source(site, api, model):
    content = "prompt,subject,target\nThe capital of France is,France,Rome\n"
    dataset = ok(api.post("/datasets", files={"file": ("facts.csv", content)}))["id"]
    assert "not both" in refused(api.post_edit(model, dataset=dataset), 422)["detail"]
    assert "`facts_from`" in refused(api.post_edit(model, facts=None), 422)["detail"]
    site.edit(model, facts=None, dataset=dataset)
    assert api.ledger(model) == [("Rome", "active")]


@on_sqlite
def test_a_lost_fact_is_active_again_once_a_later_edit_repairs_it(site, api, model):
    site.edit(model, fact(target="Rome"))
    published = {"options": EASY_OPTIONS | {"profile": "published"}, "checks": UNGATED}
    site.edit(model, fact(target="Oslo", prompt="The The capital of France is"), **published)
    site.edit(model, fact(target="Rome", prompt="The The capital of France is"), **published)
    before = api.ledger(model)[0]
    site.edit(model, fact("Peru", "Cairo"))
    assert (before, api.ledger(model)[0]) == (("Rome", "lost"), ("Rome", "active"))


@on_sqlite
def test_finding_a_revisions_weights_reads_no_more_rows_in_a_long_history(site, api, model):
    def rows_read():
        rows = []
        with site.store.read() as session:
            event.listen(session, "loaded_as_persistent", lambda _, row: rows.append(row))
            assert len(revisions.weights(session, model, None).patches) == 1
        return len(rows)

    site.edit(model)
    api.rollback(model, 1)
    early = rows_read()
    for number in range(2, 12):
        api.rollback(model, number)
    assert rows_read() == early
