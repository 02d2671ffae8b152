"""Snapshots, the removal of unused files, and `factpatch verify`."""

import os
import time
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from sqlalchemy import update
from typer.testing import CliRunner

from factpatch.app.cli import cli
from factpatch.app.store import garbage, lineage, snapshots, verification
from factpatch.app.store.tables import RevisionRow
from factpatch.workers import history
from tests.service.api import fact, ok, refused, result_of
from tests.service.live import answering
from tests.service.site import open_site


@pytest.fixture(scope="module")
def site(tmp_path_factory, checkpoints):
    """One of its own, since these tests damage and remove files."""
    with open_site(tmp_path_factory.mktemp("artifacts"), checkpoints) as site:
        yield site


@pytest.fixture(scope="module")
def long(site, checkpoints):
    """Five edits, with a snapshot after every two."""
    name = site.register(checkpoints / "a/tiny")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(history, "PATCHES_PER_SNAPSHOT", 2)
        for country in ("France", "Peru", "Japan", "Spain"):
            site.edit(name, fact(country, "Oslo"))
        preview = site.finish(site.api.edit(name, fact("Egypt", "Oslo"), dry_run=True))
        ok(site.api.post(f"/edits/{preview['id']}/commit"))
    return name


def weights(site, name, number):
    with site.store.read() as session:
        return lineage.weights(session, name, number)


def served(site, ref):
    with site.serving(ref, site.new_worker()) as lm:
        return torch.cat([parameter.flatten() for parameter in lm.parameters.values()])


@contextmanager
def flipped(site, digest):
    path = site.store.blobs.path(digest)
    content = path.read_bytes()
    path.write_bytes(content[:-9] + bytes([content[-9] ^ 1]) + content[-8:])
    try:
        yield
    finally:
        path.write_bytes(content)


def verify(site):
    return CliRunner().invoke(cli, ["verify", "--data-dir", str(site.settings.data_dir)])


def test_a_revision_loads_from_its_snapshot_and_without_it_if_that_is_damaged(site, long):
    assert [len(weights(site, long, number).patches) for number in range(6)] == [0, 1, 2, 1, 2, 1]
    sums, _ = weights(site, long, 5).snapshot
    with flipped(site, weights(site, long, 1).patches[0]):
        from_snapshot = served(site, long)
    with flipped(site, sums):
        assert torch.equal(served(site, long), from_snapshot)
        assert f"the snapshot of {long}@4" in verify(site).output


def test_an_editor_gets_the_keys_of_the_facts_inside_a_snapshot(site, long):
    patches = site.worker.loaded.patches(weights(site, long, 5), sites=True)
    facts = {fact for patch in patches for sites in patch.sites for row in sites.facts for fact in row}
    assert {fact.split()[3] for fact in facts} == {"france", "peru", "japan", "spain", "egypt"}


def test_a_revision_whose_snapshot_was_thinned_loads_the_same_from_an_earlier_one(
    site, checkpoints, monkeypatch
):
    name = site.register(checkpoints / "a/tiny")
    monkeypatch.setattr(history, "PATCHES_PER_SNAPSHOT", 1)
    for country in ("France", "Peru", "Japan"):
        site.edit(name, fact(country, "Rome"))
    ok(site.api.put(f"/models/{name}/tags/live", json={"revision": 2}))
    site.edit(name, fact("Spain", "Oslo"))
    before = served(site, f"{name}@3")
    monkeypatch.setattr(snapshots, "spread", lambda *_: set())
    site.edit(name, fact("Egypt", "Oslo"))
    assert [len(weights(site, name, number).patches) for number in range(1, 6)] == [1, 1, 2, 1, 1]
    assert torch.equal(served(site, f"{name}@3"), before)
    assert verification.verify(site.store).faults == []


def test_snapshots_grow_with_the_logarithm_of_the_history_and_old_ones_remain():
    kept = set()
    for head in range(32, 32_001, 32):
        kept = snapshots.spread(kept, head) | {head}
    assert len(kept) <= 13
    assert all(newer - older <= 4 * (head - newer + 32) for older, newer in pairwise(sorted(kept)))


def test_one_flipped_byte_is_found_and_the_revision_is_not_served(site, long):
    assert verify(site).exit_code == 0
    with flipped(site, weights(site, long, 4).patches[-1]):
        done = verify(site)
        assert (done.exit_code, f"is damaged. It is the patch of {long}@4." in done.output) == (1, True)
        with answering(replace(site, worker=site.new_worker())):
            reply = site.api.post("/v1/completions", json={"model": f"{long}@4", "prompt": "The"})
            assert (reply.status_code, reply.json()["error"]["code"]) == (500, "artifact-damaged")
            ok(site.api.put(f"/models/{long}/tags/live", json={"revision": 3}))
            assert site.api.ask(f"{long}@live", "Japan").startswith(" Oslo")


@pytest.mark.parametrize(
    ("column", "fault"), [("patch", "a digest that does not follow"), ("tail", "loaded from other patches")]
)
def test_a_changed_record_breaks_the_chain(site, long, column, fault):
    def record(number):
        with site.store.read() as session:
            return getattr(lineage.row(session, long, number), column)

    def rewrite(value):
        with site.store.transition() as session:
            session.execute(update(RevisionRow).filter_by(model=long, number=3).values({column: value}))

    true = record(3)
    rewrite(record(2))
    faults = verification.verify(site.store).faults
    rewrite(true)
    assert f"{long}@3" in faults[0]
    assert fault in faults[0]


def test_verify_does_not_pass_a_folder_with_no_database(tmp_path):
    assert "holds no database" in str(
        CliRunner().invoke(cli, ["verify", "--data-dir", str(tmp_path)]).exception
    )


def test_files_that_nothing_refers_to_go_after_the_grace_period(site, api, long):
    preview = site.finish(api.edit(long, fact("Italy", "Lima"), dry_run=True))
    export = site.finish(ok(api.post("/exports", json={"model": long, "format": "bundle"})))
    bundle = api.get(f"/exports/{export['id']}/download").content
    waiting = ok(api.post(f"/models/{long}/import", files={"file": bundle}, data={"replace": True}))
    orphan, foreign = (site.store.blobs.path(site.store.blobs.put(text)) for text in (b"orphan", b"foreign"))
    os.utime(foreign, (time.time() - 10**6,) * 2)

    garbage.collect(site.store, grace_hours=1)
    assert orphan.exists()
    assert api.get(f"/exports/{export['id']}/download").content == bundle

    garbage.collect(site.store, grace_hours=0)
    assert (orphan.exists(), foreign.exists()) == (False, True)
    assert refused(api.get(f"/exports/{export['id']}/download"), 410)["code"] == "export-expired"
    assert verification.verify(site.store).faults == []
    assert site.store.blobs.path(waiting["request"]["patch"]).exists()
    api.cancel(waiting)
    assert refused(api.post(f"/edits/{preview['id']}/commit"), 410)["code"] == "preview-expired"
    assert result_of(site.finish(api.edit(long, dry_run=True)))["passed"]


def test_a_file_that_is_stored_again_while_it_is_being_removed_stays(site):
    deadline = time.time() - 1
    digest = site.store.blobs.put(b"wanted again")
    site.store.blobs.remove(digest, written_before=deadline)
    assert site.store.blobs.get(digest) == b"wanted again"
