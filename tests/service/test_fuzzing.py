"""schemathesis over the whole API. `FUZZ_EXAMPLES=50 pytest -s` on this file runs it at length."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.service.api import ok
from tests.service.fuzzing import rows
from tests.service.site import open_site

AT_LENGTH = os.environ.get("FUZZ_EXAMPLES")
CHECKS = ["status_code", "content_type", "response_headers", "response_schema"]
SHORT = ["--phases=fuzzing", "--max-examples=4", "--seed=1"]
LONG = ["--phases=examples,coverage,fuzzing", f"--max-examples={AT_LENGTH}", "--continue-on-failure"]


# PostgreSQL refuses more than SQLite does: NUL, NaN and large integers.
@pytest.mark.parametrize("database", ["postgresql", "sqlite"] if AT_LENGTH else ["postgresql"])
@pytest.mark.timeout(3600 if AT_LENGTH else 600)
def test_no_request_gets_a_server_error_or_an_undeclared_reply(database, request, tmp_path, checkpoints):
    url = request.getfixturevalue("postgres").new_database() if database == "postgresql" else None
    with open_site(tmp_path / "data", checkpoints, database_url=url) as site:
        made = rows.make(site, checkpoints, tmp_path)
        (tmp_path / "rows.json").write_text(json.dumps(made))
        # From here on no worker runs, so nothing that is generated is ever fetched or loaded.
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{site.api.base_url}/openapi.json"]
        flags = [
            f"--header=Authorization: Bearer {made['*']['key']}",
            f"--checks=no_server_error,{','.join(f'{check}_conformance' for check in CHECKS)}",
            *(
                "--no-shrink",
                "--max-redirects=0",
                "--generation-database=none",
                "--suppress-health-check=all",
            ),
            *(LONG if AT_LENGTH else SHORT),
        ]
        own = {
            "SCHEMATHESIS_HOOKS": str(Path(rows.__file__).with_name("hooks.py")),
            "FUZZ_FOLDER": str(tmp_path),
            "HF_HUB_OFFLINE": "1",
            "NO_PROXY": "*",
        }
        run = subprocess.run(
            [*command, *flags], cwd=tmp_path, env=os.environ | own, capture_output=True, text=True
        )
        paths = ok(site.api.get("/openapi.json"))["paths"]
    print(run.stdout, run.stderr)
    assert run.returncode == 0
    replies = [json.loads(line) for line in (tmp_path / "replies.jsonl").read_text().splitlines()]
    print(len(replies), "replies:", dict(Counter(status for _, status in replies)))
    reached = {name for name, status in replies if status == "unserved" or status < 300}
    assert {each["operationId"] for path in paths.values() for each in path.values()} - reached == set()
