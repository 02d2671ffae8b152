"""Makes the fixtures of the newest stored format: `python -m tests.service.make_formats`.

Once a format is released, its fixtures stand for users' data. Never make them again to pass a test.
"""

import gzip
import json
import re
import subprocess
import tarfile
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

from sqlalchemy import delete, select

from factpatch.app.store import backups, keys
from factpatch.app.store.tables import ArtifactRow, JobRow, ModelRow
from factpatch.models.specs import pinning
from tests.service import formats, servers
from tests.service.api import fact, ok, result_of
from tests.service.formats import MODEL
from tests.service.site import open_site
from tests.tiny import EASY, save_tiny

_REVISIONS = range(2)


def fill(site, checkpoint):
    """With what the earlier formats' fixtures lack."""
    api = site.api
    with site.store.transition() as session, patch("secrets.token_urlsafe", lambda _: formats.SECRET[3:]):
        keys.create(session, "ada", ["admin"])
    formats.installed(site)
    result_of(site.finish(api.register(MODEL, checkpoint)))
    rows = "prompt,must_say,must_not_say,must_stay,system_prompt,earlier,ref\n"
    rows += "The capital of France is,Paris|Lutèce,Rome,,,,T-1\nWhich city?,,,yes,Be brief.,The Peru|is,№2\n"
    dataset = ok(api.post("/datasets", files={"file": ("tests.csv", rows)}, data={"tests": "true"}))["id"]
    smoke = {"dataset": dataset, "max_tokens": 1, "required_by": ["live"]}
    ok(api.put(f"/models/{MODEL}/suites/smoke", json=smoke))
    no_lima = [{"prompt": fact()["prompt"], "must_not_say": ["Lima"]}]
    ok(api.put(f"/models/{MODEL}/suites/gate", json={"tests": no_lima}))
    checks = EASY["checks"] | {"rounding": "8bit", "suites": ["gate"]}
    ok(api.put(f"/models/{MODEL}/settings", json={"checks": checks}))

    edit = site.edit(MODEL, checks={})
    assert edit["passed"], edit["reason"]
    for number in _REVISIONS:
        result_of(
            site.finish(ok(api.post("/tests", json={"model": f"{MODEL}@{number}", "suites": ["smoke"]})))
        )
    ok(api.put(f"/models/{MODEL}/tags/live", json={"revision": 0}))
    result_of(
        site.finish(ok(api.post("/exports", json={"model": MODEL, "format": "lora", "rounding": "8bit"})))
    )


def move_in(site, checkpoint):
    """The base goes among the artifacts, as after a restore, and its source names no real place."""
    with site.store.transition() as session:
        model, job = (
            session.scalar(select(ModelRow)),
            session.scalar(select(JobRow).filter_by(kind="register")),
        )
        site.store.blobs.keep_base(model.digest, pinning.files(checkpoint))
        model.source = f"/checkpoints/{MODEL}"
        # They would be much of the fixture, and format 1's has them.
        session.execute(delete(ArtifactRow))
        job.request = job.request | {"source": model.source}


def replies(api):
    """Only stored data. A model's own reply has defaults of the code, which later releases may change."""
    paths = [f"/models/{MODEL}/revisions", f"/models/{MODEL}/tags", "/datasets"]
    paths += [f"/models/{MODEL}@{number}/{part}" for number in _REVISIONS for part in ("facts", "suites")]
    paths += [f"/datasets/{dataset['id']}/rows" for dataset in api.items("/datasets")]
    paths += [
        f"/{kind}/{job['id']}" for kind in ("edits", "tests", "exports") for job in api.items(f"/{kind}")
    ]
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
        checkpoint = save_tiny(folder / MODEL, "llama", chat=True)
        with open_site(folder / "data", folder, database_url=url, redis_url=None, artifacts_url=None) as site:
            fill(site, checkpoint)
            move_in(site, checkpoint)
            refs = [f"{MODEL}@{number}" for number in _REVISIONS]
            expected = {"replies": replies(site.api), "answers": formats.answers(site, refs)}
            assert backups.back_up(site.store, folder / "backup").faults == []
        newest = partial(formats.file, version=formats.VERSIONS[-1])
        newest(formats.DATA).parent.mkdir(exist_ok=True)
        newest(formats.DUMP).write_bytes(gzip.compress(dump(url), mtime=0))
        newest(formats.EXPECTED).write_bytes(gzip.compress(json.dumps(expected, indent=1).encode(), mtime=0))
        with tarfile.open(newest(formats.DATA), "w:xz") as archive:
            for part in ("factpatch.db", "artifacts"):
                archive.add(folder / "backup" / part, part, filter=anonymous)


if __name__ == "__main__":
    main()
