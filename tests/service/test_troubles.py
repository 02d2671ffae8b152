"""Each of these ends in a clear error, and the next job runs."""

import errno
import io
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from sqlalchemy import Pool, event, text

from factpatch.app import service
from factpatch.app.cli import main
from factpatch.app.store import builds, keys
from factpatch.app.store.migrate import open_store
from factpatch.app.store.sweeper import sweep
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


@contextmanager
def no_room_for_workers(site):
    """The database itself refuses a worker's row, with the error of a full disk."""

    def limit_growth(connection, *_):
        connection.execute("PRAGMA max_page_count = 1000")

    def execute(*statements):
        with site.store.engine.begin() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)

    if site.store.engine.dialect.name == "sqlite":
        execute(
            "CREATE TABLE ballast (bytes)",
            "CREATE TRIGGER fill BEFORE INSERT ON workers "
            "BEGIN INSERT INTO ballast VALUES (zeroblob(1e7)); END",
        )
        event.listen(site.store.engine, "checkout", limit_growth)
        yield
        execute("DROP TRIGGER fill")
    else:
        execute(
            "CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'",
            "CREATE TRIGGER fill BEFORE INSERT ON workers EXECUTE FUNCTION fill()",
        )
        yield
        execute("DROP TRIGGER fill ON workers")


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_workers_that_a_full_database_keeps_out_are_not_called_absent(
    tmp_path, checkpoints, request, monkeypatch, database
):
    def said():
        sweep(site.store)
        completion = api.post("/v1/completions", json={"model": model, "prompt": "The"})
        messages = [api.job(job)["message"] for job in (running, queued)]
        texts = [completion.json()["error"]["message"], refused(api.get("/readyz"), 503)["detail"], *messages]
        return completion.status_code, ["disk is full" in each for each in texts]

    url = request.getfixturevalue("postgres").new_database() if database == "postgresql" else None
    stores = []
    monkeypatch.setattr(service, "open_store", lambda given: stores.append(open_store(given)) or stores[0])
    with open_site(tmp_path, checkpoints, database_url=url) as site:
        [site.store], api, model = stores, site.api, site.register(checkpoints / "a/tiny")
        running, queued = api.edit(model), api.edit(model)
        site.claim()
        with no_room_for_workers(site):
            assert said() == (507, [True] * 4)
        assert said() == (503, [False] * 4)


@on_sqlite
def test_an_upload_that_cannot_be_spooled_says_that_the_disk_is_full(api, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: io.FileIO("/dev/full", "w"))
    upload = api.post("/datasets", files={"file": ("a.txt", "Some text. " * 200_000)})
    assert refused(upload, 507)["code"] == "disk-full"


def test_a_command_says_that_the_database_is_full(tmp_path, monkeypatch, capsys):
    def fill(session, *_):
        session.execute(text("PRAGMA max_page_count = 1"))
        session.execute(text("CREATE TABLE ballast (bytes)"))

    monkeypatch.setattr(keys, "create", fill)
    monkeypatch.setattr(sys, "argv", ["factpatch", "keys", "add", "ada", "--data-dir", str(tmp_path)])
    with pytest.raises(SystemExit, match="1"):
        main()
    assert "disk is full" in capsys.readouterr().err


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
