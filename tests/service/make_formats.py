"""Makes the fixtures in format-1/: `python -m tests.service.make_formats`.

Once a format is released, its fixtures stand for users' data. Never make them again to pass a test.
"""

import gzip
import json
import re
import subprocess
import tarfile
import tempfile
from pathlib import Path
from unittest.mock import patch

from sqlalchemy import delete, select

from factpatch.app.store import backups, keys
from factpatch.app.store.tables import ArtifactRow, JobRow, ModelRow
from factpatch.models.specs import pinning
from factpatch.workers import history
from tests.service import formats, servers
from tests.service.api import UNGATED, fact, ok, query, result_of
from tests.service.formats import MODEL
from tests.service.site import open_site
from tests.tiny import save_tiny

_LISTS = [
    "/jobs",
    "/datasets",
    *(f"/models/{MODEL}/{part}" for part in ("revisions", "tags", "tags/live/history")),
]
_PARTS = {"edit": "facts", "revert": "facts", "audit": "facts", "evaluation": "facts", "scan": "candidates"}


def fill(site, checkpoint):
    api = site.api

    def done(reply):
        result_of(job := site.finish(ok(reply)))
        return job

    def edit(*facts, **fields):
        job = done(api.post_edit(MODEL, *facts, **fields))
        assert job["result"]["outcome"] == "applied", job["result"]["reason"]
        return job

    with site.store.transition() as session, patch("secrets.token_urlsafe", lambda _: formats.SECRET[3:]):
        keys.create(session, "ada", ["admin"])
    formats.installed(site)
    result_of(site.finish(api.register(MODEL, checkpoint)))
    rows = "prompt,subject,target,ref\nThe capital of Peru is,Peru,Oslo,Zürich №1\n"
    dataset = ok(api.post("/datasets", files={"file": ("facts.csv", rows)}))["id"]

    edit(fact("France", "Rome"), note="Déjà vu, 長城")
    second = edit(facts=None, dataset=dataset)
    edit(fact("Japan", "Cairo"))
    ok(api.put(f"/models/{MODEL}/tags/live", json={"revision": 3, "note": "Approved"}))
    done(api.post(f"/edits/{second['id']}/revert", json={"checks": UNGATED}))
    edit(fact("Spain", "Lima"), method="unke", options={"modules": "attention"}, checks=UNGATED)
    api.rollback(MODEL, "live")
    edit(fact("France", "Berlin"))

    labelled = {
        label: [{"prompt": f"{number} You can visit {country}"} for number in range(24)]
        for label, country in (("edited", "France"), ("unedited", "Egypt"))
    }
    detector = done(api.post("/detectors", json={"model": MODEL, "top_k": 10} | labelled))["id"]
    audit = {"model": f"{MODEL}@7", "facts": [query(), query("Egypt")], "detector_id": detector}
    done(api.post("/audit", json=audit))
    scan = {"model": MODEL, "subjects": formats.COUNTRIES, "prompts": ["The capital of {} is"], "explain": 1}
    done(api.post("/scans", json=scan))
    done(api.post("/evaluations", json={"model": MODEL, "dataset": dataset}))
    api.cancel(api.edit(MODEL, fact("Italy", "Oslo")))
    api.edit(MODEL, fact("Egypt", "Madrid"), checks=UNGATED)
    return audit


def move_in(site, checkpoint):
    """The base goes among the artifacts, as after a restore, and its source names no real place."""
    with site.store.transition() as session:
        model, job = (
            session.scalar(select(ModelRow)),
            session.scalar(select(JobRow).filter_by(kind="register")),
        )
        site.store.blobs.keep_base(model.digest, pinning.files(checkpoint))
        model.source = f"/checkpoints/{MODEL}"
        # They would be three quarters of the fixture, and an audit makes them again.
        session.execute(delete(ArtifactRow).filter_by(kind="controls"))
        job.request = job.request | {"source": model.source}


def replies(api):
    paths = [f"/models/{MODEL}", *_LISTS, *(f"/models/{MODEL}@{n}/facts" for n in range(8))]
    paths += [f"/datasets/{dataset['id']}/rows" for dataset in api.items("/datasets")]
    for job in api.items("/jobs"):
        paths.append(f"/jobs/{job['id']}")
        if job["kind"] in _PARTS and job["result"]:
            own = f"/{job['kind']}s/{job['id']}"
            paths += [own, f"{own}/{_PARTS[job['kind']]}"]
    return {path: ok(api.get(path)) for path in paths}


def dump(url):
    flags = ["--no-owner", "--no-privileges"]
    text = subprocess.run([servers.program("pg_dump"), *flags, url], capture_output=True, check=True).stdout
    # Older versions of psql and of the server do not know these lines.
    return re.sub(rb"(?m)^(\\(un)?restrict |SET transaction_timeout).*\n", b"", text)


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    with tempfile.TemporaryDirectory() as name, servers.postgres_server() as postgres:
        folder, url = Path(name), postgres.new_database()
        checkpoint = save_tiny(folder / MODEL)
        with open_site(folder / "data", folder, database_url=url, redis_url=None, artifacts_url=None) as site:
            with patch.object(history, "PATCHES_PER_SNAPSHOT", 2):
                audit = fill(site, checkpoint)
            move_in(site, checkpoint)
            refs = [f"{MODEL}@{version}" for version in (*range(8), "live")]
            expected = {"replies": replies(site.api), "answers": formats.answers(site, refs), "audit": audit}
            assert backups.back_up(site.store, folder / "backup").faults == []
        formats.FOLDER.mkdir(exist_ok=True)
        formats.DUMP.write_bytes(gzip.compress(dump(url), mtime=0))
        formats.EXPECTED.write_bytes(gzip.compress(json.dumps(expected, indent=1).encode(), mtime=0))
        with tarfile.open(formats.DATA, "w:xz") as archive:
            for part in ("factpatch.db", "artifacts"):
                archive.add(folder / "backup" / part, part, filter=anonymous)


if __name__ == "__main__":
    main()
