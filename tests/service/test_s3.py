"""Artifacts in a bucket of a real seaweedfs."""

import hashlib
import io
import os
import time
from concurrent.futures import ThreadPoolExecutor
from zipfile import ZipFile

import httpx
import pytest

from factpatch.app.errors import Unreachable
from factpatch.app.service import running
from factpatch.app.settings import Settings
from factpatch.app.store import backups, garbage, verification
from factpatch.app.store.blobs import Blobs, Damaged
from factpatch.workers.runner import drain
from tests.service.api import fact, ok, refused, result_of
from tests.service.formats import installed, unpacked
from tests.service.s3 import confine, dead_end, s3_server
from tests.service.servers import until
from tests.service.site import open_site

MODEL = "tiny"
LATER = 5


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("seaweedfs")) as server, pytest.MonkeyPatch.context() as patch:
        confine(patch, server.endpoint)
        yield server


@pytest.fixture(scope="module")
def site(s3, tmp_path_factory):
    """The format's fixture, restored into the bucket. So no statistics are collected here."""
    folder = tmp_path_factory.mktemp("s3")
    with open_site(folder / "data", folder, artifacts_url=s3.new_url()) as site:
        backups.restore(unpacked(folder / "backup"), site.store)
        yield installed(site)


@pytest.fixture
def blobs(s3, tmp_path):
    return Blobs(Settings(data_dir=tmp_path, artifacts_url=s3.new_url()))


def test_the_client_knows_only_this_server_and_these_credentials(s3, blobs):
    client = blobs._shelf._client
    assert client.meta.endpoint_url == s3.endpoint
    assert client._get_credentials().method == "env"


def test_an_edit_is_stored_in_the_bucket_and_served_by_a_worker_that_shares_no_disk(s3, site, api, tmp_path):
    site.edit(MODEL, fact("Norway", "Cairo"))
    patch = api.items(f"/models/{MODEL}/revisions")[0]["patch"]
    assert f"{patch[:2]}/{patch}" in s3.keys(site.settings.artifacts_url)
    assert list(site.settings.data_dir.rglob(patch)) == []
    site.worker = site.new_worker(data_dir=tmp_path)
    assert site.gives(MODEL, Norway="Cairo") == ["Norway"]
    assert verification.verify(site.store).faults == []


def test_an_export_downloads_until_it_is_collected(s3, site, api):
    export = site.finish(ok(api.post("/exports", json={"model": MODEL, "format": "checkpoint"})))
    path, result = f"/exports/{export['id']}/download", result_of(export)
    reply = api.get(path)
    assert hashlib.sha256(reply.content).hexdigest() == result["sha256"]
    assert int(reply.headers["content-length"]) == result["size"]
    assert "model.safetensors" in ZipFile(io.BytesIO(reply.content)).namelist()

    s3.write(site.store.blobs.where(result["sha256"]), reply.content[::-1])
    with pytest.raises(httpx.RemoteProtocolError):
        api.get(path)

    for _ in range(2):
        garbage.collect(site.store, grace_hours=-LATER / 3600)
    assert refused(api.get(path), 410)["code"] == "export-expired"
    assert [key for key in s3.keys(site.settings.artifacts_url) if result["sha256"] in key] == []
    assert verification.verify(site.store).faults == []


def test_a_backup_is_made_from_the_bucket(site, tmp_path):
    copied = backups.back_up(site.store, tmp_path)
    assert (copied.faults, copied.bases) == ([], 1)
    with open_site(tmp_path, tmp_path) as backup:
        assert backup.gives(f"{MODEL}@1", France="Rome") == ["France"]


def test_a_large_file_goes_in_parts_and_damage_is_found(s3, blobs):
    content = os.urandom(9 * 2**20)
    digest = blobs.put(content)
    assert blobs.get(digest) == content
    s3.write(blobs.where(digest), content[:-1])
    with pytest.raises(Damaged, match="is damaged"):
        blobs.get(digest)
    with pytest.raises(Damaged, match="is missing"):
        blobs.check("0" * 64)


def test_a_file_that_gains_a_reference_while_it_is_being_removed_is_not_lost(blobs):
    digest, later = blobs.put(b"wanted again"), time.time() + LATER
    blobs.remove(digest, written_before=time.time() - LATER)
    assert blobs.renew(digest)
    blobs.remove(digest, written_before=later)
    assert (blobs.renew(digest), blobs.get(digest)) == (False, b"wanted again")
    blobs.remove_debris(later, kept=[digest])
    assert blobs.written_between(0, later + LATER) == {digest}


def test_a_renewal_spares_an_old_file(blobs):
    digest = blobs.put(b"fetched again")
    deadline = int(time.time()) + 1
    until(lambda: time.time() > deadline)
    blobs.renew(digest)
    blobs.remove(digest, written_before=deadline)
    assert blobs.renew(digest)


def test_a_trainings_checkpoint_is_kept_and_dropped(blobs):
    blobs.save_checkpoint("job", b"state")
    assert (blobs.checkpointed_jobs(), blobs.load_checkpoint("job")) == ({"job"}, b"state")
    blobs.drop_checkpoint("job")
    assert (blobs.checkpointed_jobs(), blobs.load_checkpoint("job")) == (set(), None)


def test_an_outage_costs_one_attempt_and_the_queue_then_goes_on(site, api, monkeypatch):
    with dead_end() as nowhere, ThreadPoolExecutor(1) as pool:
        monkeypatch.setenv("AWS_ENDPOINT_URL", nowhere)
        live, dead = site.store.blobs._shelf, Blobs(site.settings)._shelf
        first, second = (api.edit(MODEL, fact(country, "Oslo")) for country in ("Italy", "England"))
        site.store.blobs._shelf = dead
        try:
            working = pool.submit(drain, site.new_worker())
            api.when(first, lambda job: (job["status"], job["attempts"]) == ("queued", 1))
        finally:
            site.store.blobs._shelf = live
        working.result()
    assert [(job["status"], job["attempts"]) for job in map(api.job, (first, second))] == [
        ("succeeded", 2),
        ("succeeded", 1),
    ]


@pytest.mark.parametrize(
    ("url", "secret", "cause"),
    [("s3://absent", None, "NoSuchBucket"), ("s3://factpatch", "wrong", "SignatureDoesNotMatch")],
)
def test_a_service_does_not_start_on_a_bucket_that_it_cannot_use(
    s3, tmp_path, monkeypatch, url, secret, cause
):
    if secret:
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
    with (
        pytest.raises(Unreachable, match=cause),
        running(Settings(data_dir=tmp_path, port=0, artifacts_url=url)),
    ):
        pass
