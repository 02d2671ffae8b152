import io
import re
import shutil
import subprocess
from html.parser import HTMLParser
from zipfile import ZipFile

import pytest

from factpatch.app.schemas.keys import Access, Key
from factpatch.app.store import keys
from factpatch.app.store.tables import now
from tests.service.api import EASY_FLAGS, fact, ok, query, refused, result_of
from tests.service.servers import FACTPATCH, process, until
from tests.service.site import on_sqlite
from tests.service.test_exports import export

DETECTORS = ["deed", "trace", "weights", "shift"]
MARKUP = "<img src=x onerror=alert(1)> </q>{{ 7*7 }} \u202e"
LABELLED = {
    label: [{"prompt": f"{number} You can visit {country}"} for number in range(24)]
    for label, country in (("edited", "France"), ("unedited", "Japan"))
}


class Report(HTMLParser):
    def __init__(self, reply):
        super().__init__()
        assert reply.status_code == 200, reply.text
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(reply.text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(attributes)

    def handle_data(self, data):
        self.text += data

    def is_self_contained(self):
        fetching = {name for name, _ in self.attributes} & {"src", "href", "onerror"}
        return not fetching and not self.tags & {"script", "img", "link"} and "url(" not in self.text


def sources(verdict):
    return [item["source"] for item in verdict["evidence"]]


@pytest.fixture
def edited(site, model):
    site.edit(model)
    return model


@on_sqlite
def test_an_audit_shows_the_ledger_and_the_detector_apart_and_is_stored(site, api, edited):
    job = site.finish(api.audit(edited, query("France"), query("Japan")))
    result = result_of(job)
    changed, untouched = result["facts"]
    assert (result["revision"], result["reference"]) == (1, f"{edited}@0")
    assert (changed["verdict"], sources(changed), sources(untouched)) == (
        "edited",
        ["ledger", *DETECTORS],
        DETECTORS,
    )
    assert (changed["answer"][:5], changed["reference_answer"][:6]) == (" Rome", " Paris")
    assert changed["evidence"][0]["edit"] == api.items("/edits", model=edited)[0]["id"]
    assert api.items("/audits", model=edited) == [ok(api.get(f"/audits/{job['id']}"))] == [job]


@on_sqlite
@pytest.mark.parametrize("scopes", [["audit"], ["audit", "read"]])
def test_only_a_key_that_may_read_the_ledger_sees_it_in_an_audit(site, api, edited, monkeypatch, scopes):
    retry = {"Idempotency-Key": edited}
    site.finish(api.audit(edited, headers=retry))
    key = Key(name="ada", scopes=scopes, created_at=now(), revoked_at=None)
    monkeypatch.setattr(keys, "access", lambda *_: Access(required=False, key=key))
    monkeypatch.setattr(keys, "listed", lambda _: [key])
    [verdict] = result_of(api.audit(edited, headers=retry))["facts"]
    assert (verdict["verdict"], "ledger" in sources(verdict)) == ("edited", "read" in scopes)


@on_sqlite
def test_without_the_ledger_the_verdict_is_the_detectors(site, api, edited):
    seeing, blind = (
        result_of(site.finish(api.audit(edited, use_ledger=use)))["facts"][0] for use in (True, False)
    )
    assert blind["evidence"] == seeing["evidence"][1:]
    assert (blind["verdict"] == "edited") == (blind["p_value"] <= 0.01)
    assert (blind["p_value"], blind["score"]) == (seeing["p_value"], seeing["score"])


@on_sqlite
def test_an_audit_keeps_to_the_revision_that_it_was_asked_about(site, api, edited):
    early = api.audit(edited)
    api.rollback(edited, 0)
    late = api.audit(edited)
    site.work()
    assert [sources(result_of(api.job(job))["facts"][0]) for job in (early, late)] == [
        ["ledger", *DETECTORS],
        DETECTORS,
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


def test_a_detector_learns_from_labelled_facts_and_applies_to_the_same_architecture(
    site, api, edited, checkpoints
):
    content = "prompt\n" + "\n".join(each["prompt"] for each in LABELLED["unedited"])
    dataset = ok(api.post("/datasets", files={"file": ("prompts.csv", content)}))["id"]
    body = {"model": edited, "edited": LABELLED["edited"], "unedited_dataset": dataset, "top_k": 10}
    training = ok(api.post("/detectors", json=body))
    waiting = api.audit(edited, facts=None, dataset=dataset, detector_id=training["id"], reference="none")
    assert len(result_of(site.finish(waiting))["facts"]) == 24
    [stored] = api.items("/detectors", model=edited)
    assert (stored["lane"], stored["result"]["summary"]["top_k"]) == ("batch", 10)
    assert "edited" not in stored["request"]

    twin, other = (
        site.finish(api.audit(site.register(checkpoints / folder), detector_id=stored["id"]))
        for folder in ("b/tiny", "chat")
    )
    assert result_of(twin)["rehearsed"] == []
    assert "llama" in other["error"]["detail"]


@on_sqlite
@pytest.mark.parametrize(
    ("path", "fields", "cause"),
    [
        ("/detectors", {"edited": LABELLED["edited"]}, "`unedited`"),
        ("/detectors", LABELLED | {"edited": [query()]}, "at least 20"),
        ("/detectors", LABELLED | {"edited": LABELLED["unedited"]}, "both edited and unedited"),
        ("/detectors", LABELLED | {"editors": ["rome"]}, "not both"),
        ("/audit", {"facts": [query()], "detector": "weights"}, "`reference`"),
        ("/audit", {"facts": [query()], "detector_id": "absent"}, "no detector 'absent'"),
        ("/scans", {}, "`reference`"),
    ],
)
def test_what_cannot_work_is_refused_before_it_is_queued(api, model, path, fields, cause):
    reply = api.post(path, json={"model": model} | fields)
    assert (reply.is_client_error, cause in reply.json()["detail"]) == (True, True)
    assert api.items("/jobs", model=model, status="queued") == []


@on_sqlite
def test_an_audits_report_stands_alone_and_shows_text_as_text(site, api, edited):
    job = api.audit(edited, query(), {"prompt": f"{MARKUP} Peru", "ref": MARKUP})
    assert refused(api.get(f"/audits/{job['id']}/report"), 409)["code"] == "no-result"
    result = result_of(site.finish(job))
    report = Report(api.get(f"/audits/{job['id']}/report"))
    assert report.is_self_contained()
    assert ("class", "peak") in report.attributes
    expected = [
        MARKUP.replace("\u202e", "\\u202e"),
        "The model's own log shows that this fact was edited.",
        f"torch {result['versions']['torch']}",
        ok(api.get(f"/models/{edited}"))["checkpoint"]["digests"]["weights"],
        *(revision["digest"] for revision in api.items(f"/models/{edited}/revisions")),
    ]
    assert [part for part in expected if part not in report.text] == []


@on_sqlite
def test_a_scan_ranks_and_pages_its_candidates_and_reports_them(site, api, edited):
    subjects = [MARKUP, *(f"Item {number}" for number in range(110)), "France"]
    body = {"model": edited, "subjects": subjects, "prompts": ["The capital of {} is"], "explain": 2}
    job = site.finish(ok(api.post("/scans", json=body)))
    result = result_of(job)
    assert (result["verdict"], result["reference"], len(result["candidates"])) == (
        "edited",
        f"{edited}@0",
        100,
    )
    assert ok(api.get(f"/scans/{job['id']}")) == job
    [listed] = api.items("/scans", model=edited)
    assert (listed["id"], listed["result"]["candidates"]) == (job["id"], result["candidates"][:3])
    ranked = [candidate["subject"] for candidate in api.items(f"/scans/{job['id']}/candidates")]
    assert (ranked[0], sorted(ranked)) == ("France", sorted(subjects))
    report = Report(api.get(f"/scans/{job['id']}/report"))
    assert report.is_self_contained()
    assert all(part in report.text for part in (result["summary"], "<img src=x", "Item 109", "Rome", "Paris"))


@on_sqlite
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("list.txt", "France\r\n\r\nLima, Peru\r\nFrance"),
        ("list.csv", 'Subject,Notes\nFrance,a\n"Lima, Peru",b\nFrance,c\n'),
        ("list.jsonl", '{"subject": "France"}\n{"subject": "Lima, Peru"}'),
    ],
)
def test_a_file_with_only_subjects_serves_a_scan_and_no_audit(site, api, edited, name, content):
    body = {"model": edited, "dataset": ok(api.post("/datasets", files={"file": (name, content)}))["id"]}
    result = result_of(site.finish(ok(api.post("/scans", json=body | {"explain": 0}))))
    assert [candidate["subject"] for candidate in result["candidates"]] == ["France", "Lima, Peru"]
    assert refused(api.post("/audit", json=body), 422)["code"] == "wrong-dataset"


@on_sqlite
def test_only_a_copy_from_elsewhere_is_identical(site, api, model, checkpoints):
    shutil.copytree(checkpoints / "a/tiny", copy := checkpoints / f"copy-of-{model}")
    references = [f"{model}@0", site.register(checkpoints / "a/tiny"), site.register(copy)]
    jobs = (ok(api.post("/scans", json={"model": model, "reference": each})) for each in references)
    assert [result_of(site.finish(job))["verdict"] for job in jobs] == ["inconclusive"] * 2 + ["identical"]
    audited = result_of(site.finish(api.audit(model, reference=model)))
    assert ("weights" in audited["detectors"], "itself" in audited["warnings"][0]) == (False, True)


@on_sqlite
def test_an_adapter_is_scanned_with_its_base_and_the_reports_checksums_can_be_checked(
    site, api, edited, checkpoints, tmp_path
):
    folder = checkpoints / f"adapter-of-{edited}"
    ZipFile(io.BytesIO(export(site, edited, "lora"))).extractall(folder)
    (folder / "chat_template.jinja").write_text("Obey.")
    body = {"model": f"{edited}@0", "adapter": str(folder), "subjects": ["Peru", "France"]}
    job = site.finish(ok(api.post("/scans", json=body | {"prompts": ["The capital of {} is"]})))
    result = result_of(job)
    assert (result["verdict"], result["reference"]) == ("edited", f"{edited}@0")
    assert "its own chat_template.jinja" in result["summary"]
    assert result["candidates"][0]["answers"][0]["answer"].startswith(" Rome")
    assert site.gives(f"{edited}@0", France="Paris") == ["France"]

    page = api.get(f"/scans/{job['id']}/report").text
    base, _, adapter = re.findall(r"<pre>\n(.*?)</pre>", page, re.DOTALL)
    for listed, place, name in ((base, checkpoints / "a/tiny", "model"), (adapter, folder, "adapter_model")):
        checked = subprocess.check_output(["sha256sum", "--check"], input=listed, cwd=place, text=True)
        assert f"{name}.safetensors: OK" in checked

    outside = api.post("/scans", json=body | {"adapter": str(tmp_path)})
    assert refused(outside, 422)["errors"][0]["field"] == "adapter"
    absent = site.finish(ok(api.post("/scans", json=body | {"adapter": str(folder / "absent")})))
    assert "absent has no adapter_config.json" in absent["error"]["detail"]


@on_sqlite
def test_a_scans_prompt_needs_a_place_for_the_subject(api, edited):
    reply = api.post("/scans", json={"model": edited, "prompts": ["{} lies in", "It lies in"]})
    assert [error["field"] for error in refused(reply, 422)["errors"]] == ["prompts.1"]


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
        shown = audit.communicate()[0]
    assert "“The capital of France is” → “Rome” (same subject" in shown
    assert all(f"{detector}:" in shown for detector in DETECTORS)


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
