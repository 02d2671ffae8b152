"""Each of these ends in a clear error, and the next job runs."""

import errno
import os
import shutil
import sqlite3
from pathlib import Path

import pytest
from sqlalchemy import Pool, event

from factpatch.app.store import builds
from factpatch.models.specs.needs import StatisticsNeed
from factpatch.workers.handlers import export
from tests.service.api import fact, ok, refused, result_of
from tests.service.site import on_sqlite, open_site
from tests.tiny import EASY_OPTIONS


def fill_disk(monkeypatch):
    """The kernel's own full device takes each artifact, once its file has been begun."""
    write = Path.write_bytes

    def half(path, content):
        write(path, content[: len(content) // 2])
        write(Path("/dev/full"), content)

    monkeypatch.setattr(Path, "write_bytes", half)


@on_sqlite
def test_a_disk_that_fills_up_fails_the_job_and_keeps_no_half_of_a_file(site, api, model, monkeypatch):
    before = set(filter(Path.is_file, site.settings.artifacts_folder.rglob("*")))
    with monkeypatch.context() as patch:
        fill_disk(patch)
        error = site.finish(api.edit(model, fact("Spain", "Cairo")))["error"]
        upload = api.post("/datasets", files={"file": ("facts.csv", "prompt,target\nThe Tower is in,Rome\n")})
    assert (error["code"], refused(upload, 507)["code"], api.head(model)) == ("disk-full", "disk-full", 0)
    assert f"The disk of {site.settings.artifacts_folder} is full" in error["detail"]
    assert set(filter(Path.is_file, site.settings.artifacts_folder.rglob("*"))) == before
    assert site.edit(model)["revision"] == 1


@on_sqlite
def test_a_disk_that_fills_up_in_an_export_leaves_no_scratch_files(site, api, model, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    body = {"model": model, "format": "checkpoint"}
    with monkeypatch.context() as patch:
        patch.setattr(export.ZipFile, "write", fail)
        assert site.finish(ok(api.post("/exports", json=body)))["error"]["code"] == "disk-full"
    assert list((site.settings.artifacts_folder / "scratch").iterdir()) == []
    result_of(site.finish(ok(api.post("/exports", json=body))))


def test_a_full_database_refuses_a_request_whole(tmp_path, checkpoints, request):
    def limit_growth(connection, *_):
        if isinstance(connection, sqlite3.Connection):
            _, _, file = connection.execute("PRAGMA database_list").fetchall()[0]
            if file == str(site.settings.sqlite_file):
                connection.execute(f"PRAGMA max_page_count = {pages}")

    with open_site(tmp_path, checkpoints) as site:
        model, pages = site.register(checkpoints / "a/tiny"), 1
        event.listen(Pool, "checkout", limit_growth)
        request.addfinalizer(lambda: event.remove(Pool, "checkout", limit_growth))
        facts = [fact(f"{'Far ' * 50}{number}") for number in range(500)]
        assert "database's disk is full" in refused(site.api.post_edit(model, *facts), 507)["detail"]
        assert site.api.items("/edits") == []
        pages = 10**6
        assert site.api.edit(model, *facts)["status"] == "queued"


@on_sqlite
@pytest.mark.parametrize("harm", ["changed", "removed"])
def test_base_weights_that_change_on_disk_are_not_loaded(site, api, model, checkpoints, monkeypatch, harm):
    folder = shutil.copytree(checkpoints / "a/tiny", checkpoints / harm)
    victim = site.register(folder)
    if harm == "changed":
        shutil.copy(checkpoints / "b/tiny/model.safetensors", folder)
    else:
        shutil.rmtree(folder)
    monkeypatch.setattr(site, "worker", site.new_worker())
    failed, next_one = api.edit(victim), api.edit(model)
    assert result_of(site.finish(next_one))["revision"] == 1
    cause = {"changed": "weights changed since it was registered", "removed": f"There is no folder {folder}"}
    assert cause[harm] in api.job(failed)["error"]["detail"]


@on_sqlite
def test_damaged_statistics_are_named_and_then_collected_again(site, api, model, monkeypatch):
    with site.store.read() as session:
        stored = builds.find(session, StatisticsNeed(layers=EASY_OPTIONS["layers"]), site.weights(model))
    site.store.blobs.path(stored.blob).write_bytes(b"rot")
    monkeypatch.setattr(site, "worker", site.new_worker())
    failed, next_one = api.edit(model), api.edit(model)
    assert result_of(site.finish(next_one))["revision"] == 1
    assert f"{stored.blob} (statistics) is damaged" in api.job(failed)["error"]["detail"]
