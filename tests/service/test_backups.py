"""`factpatch backup` and `restore`, on the format's fixture."""

import os
import shutil

import huggingface_hub.constants
import pytest
from sqlalchemy import select, update
from typer.testing import CliRunner

from factpatch.app.cli import cli
from factpatch.app.schemas.models import Rollback
from factpatch.app.store import backups, keys, lineage, models, revisions, tags, verification
from factpatch.app.store.migrate import open_store
from factpatch.app.store.records import plain
from factpatch.app.store.tables import JobRow, ModelRow
from tests.service import formats
from tests.service.api import fact, ok, result_of
from tests.service.formats import MODEL
from tests.service.site import open_site


def run(*arguments, **variables):
    environment = {f"FACTPATCH_{name.upper()}": value for name, value in variables.items()}
    done = CliRunner().invoke(cli, [str(each) for each in arguments], env=environment | {"COLUMNS": "999"})
    return done.exit_code, done.output + str(done.exception or "")


@pytest.fixture
def data(tmp_path):
    return formats.unpacked(tmp_path / "data")


def base_of(data):
    [base] = data.glob("artifacts/bases/*")
    return base


def move_base(data, folder, source=None, **checkpoint):
    """Makes it an installation that was never restored: its base lies at its source."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    base_of(data).rename(folder)
    with open_store(plain(data)).transition() as session:
        model = session.scalars(select(ModelRow)).one()
        model.source, model.checkpoint = source or str(folder), model.checkpoint | checkpoint
    return folder


def patch_file(data, number):
    store = open_store(plain(data))
    with store.read() as session:
        return store.blobs.path(lineage.row(session, MODEL, number).patch)


@pytest.mark.parametrize(("source", "target"), [("sqlite", "postgresql"), ("postgresql", "sqlite")])
def test_a_backup_restored_into_an_empty_installation_serves_the_same(
    tmp_path, data, postgres, source, target
):
    old = {"database_url": formats.loaded_dump(postgres)} if source == "postgresql" else {}
    new = {"database_url": postgres.new_database()} if target == "postgresql" else {}
    if old:
        (data / "factpatch.db").unlink()
    assert run("backup", tmp_path / "backup", "--data-dir", data, **old)[0] == 0
    shutil.rmtree(data)
    assert run("restore", tmp_path / "backup", "--data-dir", tmp_path / "new", **new)[0] == 0
    shutil.rmtree(tmp_path / "backup")
    with open_site(tmp_path / "new", tmp_path, **new) as site:
        formats.assert_serves_the_same(formats.installed(site))
        assert result_of(site.finish(site.api.edit(MODEL, fact("Norway", "Rome"))))["revision"] == 9
        assert verification.verify(site.store).faults == []


@pytest.mark.parametrize("origin", ["folder", "hub"])
def test_base_weights_are_taken_from_their_source_and_serve_once_it_is_gone(
    tmp_path, data, monkeypatch, origin
):
    if origin == "hub":
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        snapshot = tmp_path / "hub/models--someone--tiny/snapshots" / ("c" * 40)
        source = move_base(data, snapshot, "someone/tiny", hub_commit=snapshot.name)
    else:
        source = move_base(data, tmp_path / "checkpoint")
    (source / "notes.txt").write_text("no part of the model")
    assert run("backup", tmp_path / "backup", "--data-dir", data)[0] == 0
    assert not (base_of(tmp_path / "backup") / "notes.txt").exists()
    shutil.rmtree(source)
    assert run("restore", tmp_path / "backup", "--data-dir", tmp_path / "new")[0] == 0
    with open_site(tmp_path / "new", tmp_path) as site:
        assert site.gives(f"{MODEL}@live", France="Rome", Peru="Oslo") == ["France", "Peru"]


def test_a_running_job_and_one_that_waits_for_a_later_job_are_restored_as_queued(tmp_path, data, postgres):
    with open_site(data, tmp_path) as site:
        running, api = site.claim().job, formats.installed(site).api
        first, later = (api.edit(MODEL, dry_run=True)["id"] for _ in range(2))
        with site.store.transition() as session:
            session.execute(update(JobRow).filter_by(id=first).values(waiting_for=later))
        assert backups.back_up(site.store, tmp_path / "backup").faults == []
        assert api.job(running)["status"] == "running"
    with open_site(tmp_path / "new", tmp_path, database_url=postgres.new_database()) as site:
        backups.restore(tmp_path / "backup", site.store)
        api = formats.installed(site).api
        assert (api.job(running)["status"], api.job(running)["attempts"]) == ("queued", 0)
        assert api.job(first)["waiting_for"] == later


def test_a_second_backup_copies_only_what_is_new_or_damaged(tmp_path, data):
    backup = tmp_path / "backup"
    run("backup", backup, "--data-dir", data)
    kept, damaged = patch_file(backup, 1), patch_file(backup, 2)
    os.utime(kept, (1, 1))
    damaged.write_bytes(b"rot")
    with open_site(data, tmp_path) as site:
        ok(formats.installed(site).api.put(f"/models/{MODEL}/tags/new", json={"revision": 1}))
    assert run("backup", backup, "--data-dir", data)[0] == 0
    assert (kept.stat().st_mtime, run("verify", "--data-dir", backup)[0]) == (1, 0)
    with open_store(plain(backup)).read() as session:
        assert "new" in session.scalars(select(ModelRow)).one().tags


def test_an_empty_installation_replaces_a_backup_only_when_told_to(tmp_path, data):
    backup, new = tmp_path / "backup", tmp_path / "new"
    run("backup", backup, "--data-dir", data)
    before = (backup / "factpatch.db").read_bytes()
    assert run("migrate", "--data-dir", new)[0] == 0
    code, said = run("backup", backup, "--data-dir", new)
    assert (code, "revisions: " in said, "--replace" in said) == (1, True, True)
    assert (backup / "factpatch.db").read_bytes() == before
    assert run("backup", backup, "--data-dir", new, "--replace")[0] == 0
    with open_store(plain(backup)).read() as session:
        assert not session.scalars(select(ModelRow)).all()


CHANGES = {
    "revisions": lambda session: revisions.roll_back(session, MODEL, Rollback(to=1)),
    "tag moves": lambda session: tags.delete(session, models.get(session, MODEL), "live"),
    "API keys": lambda session: keys.create(session, "later", ["read"]),
    "revocations": lambda session: [keys.revoke(session, key.name) for key in keys.listed(session)],
    "retirements": lambda session: models.retire(session, MODEL),
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_older_copy_of_the_installation_does_not_replace_its_backup(tmp_path, data, change):
    with open_store(plain(data)).transition() as session:
        CHANGES[change](session)
    assert run("backup", tmp_path / "backup", "--data-dir", data)[0] == 0
    code, said = run("backup", tmp_path / "backup", "--data-dir", formats.unpacked(tmp_path / "older"))
    assert (code, f"{change}: " in said) == (1, True)


def test_an_installation_goes_on_with_the_backup_that_it_was_restored_from(tmp_path, data, postgres):
    backup, new = tmp_path / "backup", {"database_url": postgres.new_database()}
    run("backup", backup, "--data-dir", data)
    assert run("restore", backup, "--data-dir", tmp_path / "new", **new)[0] == 0
    assert run("backup", backup, "--data-dir", tmp_path / "new", **new)[0] == 0


def test_records_that_cannot_be_read_are_replaced_only_when_told_to(tmp_path, data):
    backup = tmp_path / "backup"
    run("backup", backup, "--data-dir", data)
    (backup / "factpatch.db").write_bytes(b"rot" * 1000)
    code, said = run("backup", backup, "--data-dir", data)
    assert (code, "cannot be read" in said, "--replace" in said) == (1, True, True)
    assert run("backup", backup, "--data-dir", data, "--replace")[0] == 0


def test_what_a_backup_cannot_save_is_named_and_the_rest_is_saved(tmp_path, data):
    source = move_base(data, tmp_path / "checkpoint")
    (source / "generation_config.json").write_text("{}")
    code, said = run("backup", tmp_path / "backup", "--data-dir", data)
    assert (code, f"The base weights of {MODEL}" in said) == (1, True)
    assert run("backup", tmp_path / "backup", "--data-dir", data, "--no-weights")[0] == 0

    patch_file(data, 7).unlink()
    code, said = run("backup", tmp_path / "other", "--data-dir", data, "--no-weights")
    assert (code, f"{patch_file(data, 7)} is missing" in said) == (1, True)
    assert patch_file(tmp_path / "other", 1).is_file()


@pytest.mark.parametrize("part", ["patch", "base"])
def test_a_damaged_backup_restores_nothing_unless_that_is_asked_for(tmp_path, data, part):
    (patch_file(data, 7) if part == "patch" else base_of(data) / "model.safetensors").write_bytes(b"rot")
    code, said = run("restore", data, "--data-dir", tmp_path / "new")
    assert (code, "Nothing was restored" in said, "damaged" in said) == (1, True, True)
    assert "Restored" in run("restore", data, "--data-dir", tmp_path / "new", "--salvage")[1]


def test_nothing_is_written_over(tmp_path):
    # Of the newest format, since opening an older one migrates it.
    data = formats.unpacked(tmp_path / "data", formats.VERSIONS[-1])
    before = (data / "factpatch.db").read_bytes()
    assert "Restore into an empty" in run("restore", formats.unpacked(tmp_path / "b"), "--data-dir", data)[1]
    assert "is taken by other files" in run("backup", data, "--data-dir", tmp_path / "b")[1]
    assert "is no backup" in run("restore", tmp_path / "absent", "--data-dir", tmp_path / "new")[1]
    assert (data / "factpatch.db").read_bytes() == before
