"""Data of every stored format opens whole, wherever it lies. If this fails, a change needs a migration."""

import gzip
import lzma
import re
from contextlib import contextmanager

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from factpatch.app.store import jobs, verification
from factpatch.app.store.tables import ResultFactRow, Row
from tests.service import formats
from tests.service.api import ok, refused, result_of
from tests.service.formats import MODEL
from tests.service.site import open_site

on_both = pytest.mark.parametrize("database", ["sqlite", "postgresql"])


@contextmanager
def serving_the_same(version, database, tmp_path, request):
    folder, more = formats.unpacked(tmp_path / "elsewhere", version), {}
    if database == "postgresql":
        (folder / "factpatch.db").unlink()
        more["database_url"] = formats.loaded_dump(request.getfixturevalue("postgres"), version)
    with open_site(folder, tmp_path, **more) as site:
        refused(site.api.get("/models"), 401)
        with site.store.engine.connect() as connection:
            assert compare_metadata(MigrationContext.configure(connection), Row.metadata) == []
        formats.assert_serves_the_same(formats.installed(site), version)
        yield site
        assert verification.verify(site.store).faults == []


@on_both
def test_format_1_serves_what_it_served_and_work_goes_on(database, tmp_path, request):
    with serving_the_same(1, database, tmp_path, request) as site:
        api = site.api
        [queued], [audited] = api.items("/jobs", status="queued"), api.items("/audits")
        before = len(api.items("/jobs", kind="build"))
        assert result_of(site.finish(queued))["revision"] == 8
        assert api.ledger(MODEL)[-1][0] == "Madrid"
        if database == "sqlite":
            again = result_of(site.finish(ok(api.post("/audit", json=formats.expected()["audit"]))))
            assert heat(again) == pytest.approx(heat(result_of(api.job(audited))), abs=0.01)
        rebuilt = {job["request"]["kind"] for job in api.items("/jobs", kind="build")[:-before]}
        assert rebuilt <= {"controls"}


@on_both
def test_format_2_serves_what_it_served_and_keeps_its_forms_and_checks(database, tmp_path, request):
    with serving_the_same(2, database, tmp_path, request) as site:
        api = site.api
        assert [each["form"] for each in api.items(f"/models/{MODEL}/facts")] == ["plain", "chat", "chat"]
        assert api.edit(MODEL, checks={})["request"]["checks"]["held"] == 1


@on_both
def test_format_3_serves_what_it_served_and_keeps_its_suites_and_their_results(database, tmp_path, request):
    with serving_the_same(3, database, tmp_path, request) as site:
        api, live = site.api, f"/models/{MODEL}/tags/live"
        assert refused(api.put(live, json={"revision": 1}), 409)["code"] == "suite-failed"
        ok(api.put(live, json={"revision": 0}))
        checks = ok(api.get(f"/models/{MODEL}"))["settings"]["checks"]
        assert (checks["rounding"], checks["suites"]) == ("8bit", ["gate"])
        assert result_of(site.finish(ok(api.post("/tests", json={"model": MODEL, "suites": ["gate"]}))))[
            "passed"
        ]


def test_a_preview_that_has_only_the_fields_of_format_1_commits_in_its_form(sqlite_site, checkpoints):
    site, model = sqlite_site, sqlite_site.register(checkpoints / "a/tiny")
    preview = site.finish(site.api.edit(model, dry_run=True))
    edits = [
        reply for path, reply in formats.expected()["replies"].items() if re.fullmatch(r"/edits/\w+", path)
    ]
    then = edits[-1]["result"]
    with site.store.transition() as session:
        job = jobs.get(session, preview["id"])
        job.result = {name: job.result[name] for name in then}
        row = session.get(ResultFactRow, (job.id, 0))
        row.report = {name: row.report[name] for name in then["facts"][0]}
    assert result_of(ok(site.api.post(f"/edits/{preview['id']}/commit")))["outcome"] == "applied"
    assert [(each["form"], each["wordings"]) for each in site.api.items(f"/models/{model}/facts")] == [
        ("plain", [])
    ]


def heat(audit):
    """What the stored detectors read in each token and layer. A score also depends on today's ranking."""
    maps = [item.get("heat_map") for fact in audit["facts"] for item in fact["evidence"]]
    found = [value for each in maps if each for row in each["scores"] for value in row]
    assert found
    return found


@pytest.mark.parametrize("version", formats.VERSIONS)
def test_the_fixtures_name_no_place_on_the_machine_that_made_them(version):
    packed = [(lzma, formats.DATA), (gzip, formats.DUMP), (gzip, formats.EXPECTED)]
    for codec, name in packed:
        path = formats.file(name, version)
        assert (
            re.findall(rb"/(?:tmp|home|root|work|Users|var)/\w+", codec.decompress(path.read_bytes())) == []
        )


def test_a_changed_or_missing_value_is_a_difference_and_a_new_field_is_not():
    then = {"items": [{"head": 1, "tag": None}]}
    assert list(formats.differences(then, {"items": [{"head": 1, "tag": None, "new": 0}]})) == []
    for now in ([{"head": 2, "tag": None}], [{"head": 1}], []):
        assert len(list(formats.differences(then, {"items": now}))) == 1
