from factpatch.app.store import lineage
from tests.service.api import UNGATED, fact, ok, refused, result_of
from tests.service.site import on_sqlite
from tests.tiny import EASY, EASY_OPTIONS


def post_revert(api, edit, **fields):
    return api.post(f"/edits/{edit['id']}/revert", json={"checks": EASY["checks"]} | fields)


def revert(site, edit, **fields):
    return result_of(site.finish(ok(post_revert(site.api, edit, **fields))))


def write(site, model, *pairs):
    return [site.finish(site.api.edit(model, fact(*pair))) for pair in pairs]


def in_weights(site, model):
    """The layers at which the head's patches wrote each country. A tiny model's answers spill over."""
    with site.store.read() as session:
        patches = site.worker.loaded.patches(lineage.weights(session, model, None), sites=True)
    solves = [sites for patch in patches for sites in patch.sites]
    return {name.split()[3].title(): list(s.keys) for s in solves for row in s.facts for name in row}


def test_edits_are_taken_out_of_the_middle_one_after_another(site, api, model):
    cities = {"France": "Rome", "Peru": "Oslo", "Japan": "Cairo", "Spain": "Berlin"}
    first, second, third, _ = write(site, model, *cities.items())
    for name, number in {"old": 1, "live": 4}.items():
        ok(api.put(f"/models/{model}/tags/{name}", json={"revision": number}))
    result = revert(site, second, note="Wrong")
    assert (result["revision"], result["rewritten"]) == (5, 2)
    assert [tag["name"] for tag in result["tags_left_behind"]] == ["live"]
    assert site.gives(model, **cities) == ["France", "Japan", "Spain"]
    assert [status for _, status in api.ledger(model)] == ["active", "reverted", "active", "active"]

    # The third edit now lives inside the revert's patch.
    revert(site, third)
    assert in_weights(site, model).keys() == {"France", "Spain"}
    revert(site, first)
    assert list(in_weights(site, model)) == site.gives(model, France="Rome", Spain="Berlin") == ["Spain"]
    log = [(r["kind"], r["restores"], r["reverts"]) for r in api.items(f"/models/{model}/revisions")[:3]]
    assert log == [("revert", 0, first["id"]), ("revert", 1, third["id"]), ("revert", 1, second["id"])]


@on_sqlite
def test_reverting_an_overwrite_brings_back_the_newest_fact_that_was_not_reverted(site, api, model):
    _, second, third = write(site, model, ("France", "Rome"), ("France", "Oslo"), ("France", "Cairo"))
    assert revert(site, second)["undone"] == []
    assert api.ledger(model) == [("Rome", "superseded"), ("Oslo", "reverted"), ("Cairo", "active")]
    assert site.gives(model, France="Cairo")
    assert revert(site, third)["reactivated"] == 1
    assert api.ledger(model) == [("Rome", "active"), ("Oslo", "reverted"), ("Cairo", "reverted")]
    assert site.gives(model, France="Rome")


@on_sqlite
def test_reverting_a_replacement_brings_back_the_fact_that_it_contradicted(site, api, model):
    write(site, model, ("France", "Rome"))
    asked = fact("France", "Oslo", prompt="What is the capital of France?")
    preview = site.finish(api.edit(model, asked, replace=True, dry_run=True))
    replacing = ok(api.post(f"/edits/{preview['id']}/commit"))
    [found] = result_of(replacing)["contradicts"]
    assert (found["earlier"]["target"], found["target"], found["replaced"]) == ("Rome", "Oslo", True)
    assert api.ledger(model) == [("Rome", "superseded"), ("Oslo", "active"), ("Oslo", "active")]
    assert site.gives(model, France="Oslo")
    revert(site, replacing)
    assert api.ledger(model) == [("Rome", "active"), ("Oslo", "reverted"), ("Oslo", "reverted")]
    assert site.gives(model, France="Rome")


@on_sqlite
def test_reverting_the_last_edit_gives_its_parents_weights_and_the_fact_that_it_broke(site, api, model):
    site.edit(model, fact(target="Rome"))
    rival = fact(target="Oslo", prompt="The The capital of France is")
    edit = site.finish(
        api.edit(model, rival, options=EASY_OPTIONS | {"profile": "published"}, checks=UNGATED)
    )
    assert api.ledger(model) == [("Rome", "lost"), ("Oslo", "active")]
    job = site.finish(ok(post_revert(api, edit)))
    assert api.ledger(model) == [("Rome", "active"), ("Oslo", "reverted")]
    assert [each["still_given"] for each in api.items(f"/reverts/{job['id']}/facts")] == [False]
    with site.store.read() as session:
        assert lineage.weights(session, model, None).origin == 1


@on_sqlite
def test_later_edits_are_written_again_by_their_own_methods(site, api, model):
    [edit] = write(site, model, ("France", "Rome"))
    options = {name: value for name, value in EASY_OPTIONS.items() if name != "layers"}
    site.edit(model, fact("Peru", "Oslo"), method="rome", options=options | {"layer": 0})
    site.edit(model, fact("Japan", "Cairo"), method="auto", options={"memit": options | {"layers": [1]}})
    assert revert(site, edit)["rewritten"] == 2
    assert site.gives(model, France="Rome", Peru="Oslo", Japan="Cairo") == ["Peru", "Japan"]
    assert in_weights(site, model) == {"Peru": [0], "Japan": [1]}


@on_sqlite
def test_only_an_edit_that_is_in_the_head_can_be_reverted(site, api, model):
    preview = site.finish(api.edit(model, dry_run=True))
    assert "is previewed" in refused(post_revert(api, preview), 409)["detail"]
    [edit] = write(site, model, ("France", "Rome"))
    api.rollback(model, 0)
    assert refused(api.post(f"/edits/{edit['id']}/revert"), 409)["code"] == "already-undone"
    api.rollback(model, 1)
    once, twice = (ok(post_revert(api, edit)) for _ in range(2))
    assert result_of(site.finish(once))["revision"] == 4
    assert api.job(twice)["error"]["code"] == "already-undone"


@on_sqlite
def test_a_revert_that_fails_a_gate_changes_nothing(site, api, model):
    edit, _ = write(site, model, ("France", "Rome"), ("Peru", "Oslo"))
    result = revert(site, edit, checks={"base_perplexity": 1e-9})
    assert (result["outcome"], result["revision"], api.head(model)) == ("rejected", None, 2)
    assert api.ledger(model) == [("Rome", "active"), ("Oslo", "active")]


@on_sqlite
def test_each_fact_is_written_again_with_the_options_of_its_own_edit(site, api, model):
    [edit] = write(site, model, ("France", "Rome"))
    site.edit(model, fact("Peru", "Oslo"), options=EASY_OPTIONS | {"layers": [0]})
    site.edit(model, fact("Japan", "Cairo"), options=EASY_OPTIONS | {"layers": [1]})
    revert(site, edit)
    assert in_weights(site, model) == {"Peru": [0], "Japan": [1]}
