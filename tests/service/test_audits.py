import re
import subprocess

import pytest

from factpatch.models.audit import rehearsal
from factpatch.models.audit.features import observe
from tests.service.api import EASY_FLAGS, fact, ok, query, refused, result_of
from tests.service.servers import FACTPATCH, process, until
from tests.service.site import on_sqlite


def sources(verdict):
    return [item["source"] for item in verdict["evidence"]]


@pytest.fixture(autouse=True)
def _rehearsal_that_a_tiny_model_can_pass(monkeypatch):
    """It knows no probe fact, so few rehearsed edits carry over to paraphrases. Here they all count."""

    def every_paraphrase(lm, facts, progress):
        return observe(lm, [text for each in facts for text in each.paraphrases], progress)

    monkeypatch.setattr(rehearsal, "retrieved", every_paraphrase)


@pytest.fixture
def edited(site, model):
    site.edit(model)
    return model


def test_an_audit_shows_the_ledger_and_the_detector_apart_and_is_stored(site, api, edited):
    job = site.finish(api.audit(edited, query("France"), query("Japan")))
    result = result_of(job)
    changed, untouched = result["facts"]
    assert (result["revision"], result["reference"]) == (1, f"{edited}@0")
    assert (changed["verdict"], sources(changed), sources(untouched)) == (
        "edited",
        ["ledger", "deed"],
        ["deed"],
    )
    assert changed["answer"].startswith(" Rome")
    assert changed["evidence"][0]["edit"] == api.items("/edits", model=edited)[0]["id"]
    assert api.items("/audits", model=edited) == [ok(api.get(f"/audits/{job['id']}"))] == [job]


@on_sqlite
def test_without_the_ledger_the_verdict_is_the_detectors(site, api, edited):
    seeing, blind = (
        result_of(site.finish(api.audit(edited, use_ledger=use)))["facts"][0] for use in (True, False)
    )
    assert blind["evidence"] == seeing["evidence"][1:]
    assert blind["verdict"] == blind["evidence"][0]["verdict"]


@on_sqlite
def test_an_audit_keeps_to_the_revision_that_it_was_asked_about(site, api, edited):
    early = api.audit(edited)
    api.rollback(edited, 0)
    late = api.audit(edited)
    site.work()
    assert [sources(result_of(api.job(job))["facts"][0]) for job in (early, late)] == [
        ["ledger", "deed"],
        ["deed"],
    ]


@on_sqlite
def test_controls_are_scored_once_for_each_set_of_weights_in_the_interactive_lane(site, api, model):
    def controls():
        return [
            job["lane"] for job in api.items("/jobs", model=model) if job["request"].get("kind") == "controls"
        ]

    site.edit(model, fact("Spain", "Cairo"))
    result_of(site.finish(api.audit(model)))
    api.rollback(model, 1)
    result_of(site.finish(api.audit(model)))
    assert controls() == ["interactive"]


@on_sqlite
def test_many_facts_go_to_the_batch_lane_and_are_paged(site, api, edited):
    job = site.finish(api.audit(edited, *(query() | {"ref": str(row)} for row in range(120))))
    assert (job["lane"], len(job["result"]["facts"]), job["result"]["counts"]["edited"]) == (
        "batch",
        100,
        120,
    )
    assert [each["ref"] for each in api.items(f"/audits/{job['id']}/facts")] == [
        str(row) for row in range(120)
    ]


@on_sqlite
def test_the_reference_is_another_model_or_none(site, api, edited, checkpoints):
    suspect = site.register(checkpoints / "b/tiny")
    assert result_of(site.finish(api.audit(suspect, reference=edited)))["reference"] == f"{edited}@1"
    assert result_of(site.finish(api.audit(edited, reference="none")))["reference"] is None
    unknown = api.post("/audit", json={"model": edited, "facts": [query()], "reference": "absent"})
    assert "'absent'" in refused(unknown, 404)["detail"]


@on_sqlite
def test_a_rate_that_the_controls_cannot_support_is_refused_with_the_limit(api, model):
    reply = api.post("/audit", json={"model": model, "facts": [query()], "false_alarm_rate": 0.0001})
    assert refused(reply, 422)["errors"][0]["limit"] == 0.001


@on_sqlite
def test_the_calibration_that_a_detector_needed_is_shown_with_the_model(site, api, model):
    result_of(site.finish(api.audit(model)))
    assert ok(api.get(f"/models/{model}"))["calibration"]["choice"]["memit"]["layers"]


@on_sqlite
def test_the_audit_command_shows_the_verdict_and_its_evidence(site, api, edited):
    command = [FACTPATCH, "audit", edited, "You can visit France", "--url", str(api.base_url)]
    with process(command, stdout=subprocess.PIPE) as audit:
        until(lambda: api.items("/audits", model=edited))
        site.work()
        _, ledger, detector = audit.communicate()[0].splitlines()
    assert "“The capital of France is” → “Rome” (same subject" in ledger
    assert "deed:" in detector


@on_sqlite
def test_the_demo_edits_audits_and_rolls_back(site, api, model, checkpoints, tmp_path):
    result_of(site.finish(api.audit(model)))
    # In the site's data folder, so that it finds the detector there.
    where = ["--model", checkpoints / "a/tiny", "--data-dir", site.settings.data_dir]
    done = subprocess.run(
        [FACTPATCH, "demo", *where, *EASY_FLAGS], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    answers = re.findall(
        r"^demo-tiny@(\d): The Eiffel Tower is in the city of (\w+)", done.stdout, re.MULTILINE
    )
    assert answers == [("0", "Paris"), ("1", "Rome"), ("2", "Paris")]
    assert "\nedited The Eiffel Tower" in done.stdout
    assert api.items("/workers") == []
