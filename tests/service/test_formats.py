"""Data of format version 1 opens whole, wherever it lies. If this fails, a change needs a migration."""

import gzip
import lzma
import re

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from factpatch.app.store import verification
from factpatch.app.store.tables import Row
from tests.service import formats
from tests.service.api import ok, refused, result_of
from tests.service.formats import MODEL
from tests.service.site import open_site


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_it_serves_what_it_served_and_work_goes_on(database, tmp_path, request):
    folder, more = formats.unpacked(tmp_path / "elsewhere"), {}
    if database == "postgresql":
        (folder / "factpatch.db").unlink()
        more["database_url"] = formats.loaded_dump(request.getfixturevalue("postgres"))
    with open_site(folder, tmp_path, **more) as site:
        refused(site.api.get("/models"), 401)
        api = formats.installed(site).api
        with site.store.engine.connect() as connection:
            assert compare_metadata(MigrationContext.configure(connection), Row.metadata) == []
        formats.assert_serves_the_same(site)

        [queued], [audited] = api.items("/jobs", status="queued"), api.items("/audits")
        before = len(api.items("/jobs", kind="build"))
        assert result_of(site.finish(queued))["revision"] == 8
        assert api.ledger(MODEL)[-1][0] == "Madrid"
        if database == "sqlite":
            again = result_of(site.finish(ok(api.post("/audit", json=formats.expected()["audit"]))))
            assert scores(again) == pytest.approx(scores(result_of(api.job(audited))), rel=0.05, abs=0.05)
        rebuilt = {job["request"]["kind"] for job in api.items("/jobs", kind="build")[:-before]}
        assert rebuilt <= {"controls"}
        assert verification.verify(site.store).faults == []


def scores(audit):
    found = [item["score"] for fact in audit["facts"] for item in fact["evidence"] if "score" in item]
    assert found
    return found


def test_the_fixtures_name_no_place_on_the_machine_that_made_them():
    packed = [(lzma, formats.DATA), (gzip, formats.DUMP), (gzip, formats.EXPECTED)]
    for codec, path in packed:
        assert (
            re.findall(rb"/(?:tmp|home|root|work|Users|var)/\w+", codec.decompress(path.read_bytes())) == []
        )


def test_a_changed_or_missing_value_is_a_difference_and_a_new_field_is_not():
    then = {"items": [{"head": 1, "tag": None}]}
    assert list(formats.differences(then, {"items": [{"head": 1, "tag": None, "new": 0}]})) == []
    for now in ([{"head": 2, "tag": None}], [{"head": 1}], []):
        assert len(list(formats.differences(then, {"items": now}))) == 1
