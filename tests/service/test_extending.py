"""The steps of docs/new-editor.md, applied to a copy of the package, add an editor and a detector."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from factpatch.app.settings import Settings
from tests.service import servers
from tests.service.api import UNGATED, Api, fact, ok, query, refused, result_of

ROOT, TOYS = Path(__file__).parents[2], Path(__file__).with_name("toys")


def insert(path, before, text):
    source, count = re.subn(before, lambda found: found[1] + text, path.read_text(), count=1, flags=re.S)
    assert count, f"{path} has no {before}"
    path.write_text(source)


def register(folder, toy, constant):
    shutil.copy(TOYS / f"{toy}.py", folder)
    insert(folder / "registry.py", rf"(\.{folder.name} import \(?)", f"{toy}, ")
    insert(folder / "registry.py", rf"(\.{constant},\n)(?=    \))", f"        {toy}.{constant},\n")


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extended")
    for part in ("app", "workers", "models", "migrations"):
        shutil.copytree(ROOT / part, folder / "factpatch" / part)
    library = folder / "factpatch/models"

    register(library / "editors", "nudge", "EDITOR")
    options = library / "specs/options.py"
    insert(options, r"(\n)(?=OPTIONS:)", "class NudgeOptions(Options):\n    push: float = 1\n\n\n")
    insert(options, r"(\nOPTIONS:.*?\n)(?=})", '    "nudge": NudgeOptions,\n')

    register(library / "audit/detectors", "surprise", "DETECTOR")
    insert(library / "specs/audits.py", r"(\nDETECTOR_NEEDS:.*?\n)(?=})", '    "surprise": {"reference"},\n')
    return {"PYTHONPATH": str(folder), "COLUMNS": "200"}


@pytest.fixture(scope="module")
def api(environment, tmp_path_factory, checkpoints):
    settings = Settings(
        data_dir=tmp_path_factory.mktemp("data"), model_roots=[checkpoints], port=0, workers=1, threads=1
    )
    with servers.gateway(["serve"], settings.environment() | environment) as (_, url), Api(url) as api:
        for name in ("over-http", "by-command"):
            result_of(api.ended(api.register(name, checkpoints / "a/tiny")))
        yield api


@pytest.fixture(scope="module")
def run(api, environment):
    def command(*arguments, code=0):
        variables = os.environ | environment | {"FACTPATCH_URL": str(api.base_url)}
        done = subprocess.run([servers.FACTPATCH, *arguments], env=variables, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    return command


@pytest.fixture(scope="module")
def detector_id(run):
    return json.loads(run("train", "detector", "by-command", "--editor", "nudge", "--json"))["id"]


def test_the_api_document_and_the_commands_help_name_them(api, run):
    schemas = ok(api.get("/openapi.json"))["components"]["schemas"]
    for schema, field, name in [
        ("EditRequest", "method", '"nudge"'),
        ("EditRequest", "options", "NudgeOptions"),
        ("DetectorRequest", "editors", '"nudge"'),
        ("AuditRequest", "detector", '"surprise"'),
    ]:
        assert name in json.dumps(schemas[schema]["properties"][field])
    assert "nudge" in run("edit", "--help")
    assert "surprise" in run("audit", "--help")


def test_they_work_over_http(api, detector_id):
    how = {"method": "nudge", "options": {"push": 30}, "checks": UNGATED}
    edit = result_of(api.ended(api.edit("over-http", **how)))
    assert (edit["options"]["nudge"]["push"], api.ask("over-http")[:5]) == (30, " Rome")

    asked = {"detector_id": detector_id, "use_ledger": False}
    alone = result_of(api.ended(api.audit("over-http", query(), detector="surprise", **asked)))
    assert (alone["detectors"], alone["facts"][0]["verdict"]) == (["surprise"], "edited")
    assert list(alone["recall_by_editor"]) == ["nudge"]

    for reference, counted in [("over-http@0", True), ("none", False)]:
        mixed = result_of(api.ended(api.audit("over-http", reference=reference, **asked)))
        assert ("surprise" in mixed["detectors"]) == counted
    blind = {"model": "over-http", "facts": [query()], "detector": "surprise", "reference": "none"}
    assert "`surprise` detector compares" in refused(api.post("/audit", json=blind), 422)["detail"]
    assert "surprise" in result_of(api.job(detector_id))["summary"]["quality"]


def test_they_work_from_the_command_line(api, run, detector_id):
    how = ["--method", "nudge", "--options", '{"push": 30}', "--checks", json.dumps(UNGATED)]
    run("edit", "by-command", fact()["prompt"], "Rome", *how)
    assert api.ask("by-command")[:5] == " Rome"
    chosen = ["--detector", "surprise", "--detector-id", detector_id, "--no-ledger"]
    assert "surprise" in run("audit", "by-command", fact()["prompt"], *chosen, code=5)
