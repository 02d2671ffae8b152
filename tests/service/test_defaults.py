"""What the service adds to an edit's request: its model's checks, and a writer's prompts."""

import json

import pytest

from factpatch.app.errors import Problem
from factpatch.models.specs.facts import Fact
from factpatch.workers import endpoints
from tests.service.api import fact, ok, refused, result_of
from tests.service.endpoint import scripted
from tests.service.site import on_sqlite
from tests.tiny import EASY, EASY_OPTIONS

RULED, VISIT, LIES = "France is ruled from", "You can visit France in", "France trades most with"


def limits(result):
    return {check["name"]: check["limit"] for check in result["checks"]}


@on_sqlite
def test_a_models_checks_apply_to_each_gate_that_an_edit_leaves_out(site, api, model):
    checks = EASY["checks"] | {"held": 1, "base_perplexity": 1e9}
    shown = ok(api.put(f"/models/{model}/settings", json={"checks": checks}))["settings"]
    assert shown == ok(api.get(f"/models/{model}"))["settings"]
    assert shown["checks"].items() >= (checks | {"retained": 0.9}).items()

    accepted = api.edit(model, checks={"held": 0.8, "base_perplexity": None}, dry_run=True)
    assert limits(site.edit(model, checks={})).items() >= checks.items()
    assert limits(result_of(api.job(accepted))).items() >= (EASY["checks"] | {"held": 0.8}).items()

    assert ok(api.put(f"/models/{model}/settings", json={}))["settings"]["checks"]["held"] == 0.8
    assert api.edit(model, checks={})["request"]["checks"]["perplexity"] == "auto"


@on_sqlite
def test_bad_settings_are_refused_by_name(api):
    assert (
        "checks.held" in refused(api.put("/models/any/settings", json={"checks": {"held": 2}}), 422)["detail"]
    )
    assert refused(api.put("/models/any/settings", json={}), 404)["code"] == "unknown-model"


@on_sqlite
def test_a_writer_is_asked_once_and_its_prompts_reach_the_ledger_and_a_replay(site, api, unseen, monkeypatch):
    """The edit starts twice, since this model has no statistics yet."""
    model = site.register(unseen)
    written = json.dumps({"wordings": [RULED, VISIT], "protect": [LIES], "note": "Done"})
    with scripted((200, f"Here:\n```json\n{written}\n```")) as (endpoint, requests):
        monkeypatch.setitem(site.settings.endpoints, "wise", endpoint)
        stated = fact(wordings=["France has its capital in"], paraphrases=[VISIT])
        options = {"memit": EASY_OPTIONS}
        preview = site.finish(
            api.edit(model, stated, method="auto", options=options, writer="wise", dry_run=True)
        )
    [(key, body)] = requests
    assert (key, json.loads(body["messages"][1]["content"])) == ("Bearer secret", fact())
    assert result_of(ok(api.post(f"/edits/{preview['id']}/commit")))["revision"] == 1
    [entry] = api.items(f"/models/{model}/facts")
    [replayed] = site.edit(model, facts=None, facts_from=model, dry_run=True)["facts"]
    for each in (entry, replayed):
        assert (each["wordings"], each["protect"]) == (["France has its capital in", RULED], [LIES])


@on_sqlite
def test_a_writer_must_be_named_by_the_operator_and_be_of_use(api):
    assert (
        refused(api.post_edit("any", method="auto", options={}, writer="who"), 422)["code"]
        == "unknown-endpoint"
    )
    assert "memit does not train" in refused(api.post_edit("any", writer="who"), 422)["detail"]


@pytest.mark.parametrize(
    "said", ["I cannot help.", '{"wordings": "one"}', '{"wordings": [], "protect": [1]}']
)
def test_a_writer_that_gives_no_lists_fails_the_work(said):
    with (
        scripted((200, said)) as (endpoint, _),
        endpoints.connected(endpoint) as remote,
        pytest.raises(Problem, match="not JSON with the lists"),
    ):
        remote.suggestions([Fact(**fact())])
