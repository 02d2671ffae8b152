"""The commands, and so the client, against a real service in this process."""

import json
import re
import sys
import zipfile
from types import SimpleNamespace

import pytest
from openpyxl import Workbook

from factpatch.app import client
from factpatch.app.cli import main
from factpatch.app.schemas.endpoints import Endpoint
from tests.service.api import EASY_FLAGS, UNGATED, fact
from tests.service.live import working
from tests.tiny import EASY_OPTIONS

FRANCE = fact()["prompt"]


@pytest.fixture(scope="module")
def live(sqlite_site):
    with working(sqlite_site):
        yield sqlite_site


@pytest.fixture
def run(live, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("FACTPATCH_URL", str(live.api.base_url))
    monkeypatch.setattr(client, "_POLL_SECONDS", 0.05)
    monkeypatch.chdir(tmp_path)

    def command(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["factpatch", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert (ended.value.code or 0) in ((0, 5, 6) if code is None else (code,)), out + err
        return SimpleNamespace(
            code=ended.value.code or 0,
            out=out,
            err=err,
            json=json.loads(out) if "--json" in arguments else None,
        )

    return command


@pytest.fixture
def name(run, checkpoints, tmp_path):
    run("models", "add", tmp_path.name, checkpoints / "a/tiny")
    return tmp_path.name


def sheet(*rows):
    book = Workbook()
    for row in (["Corrections"], [], ["Ticket", "Question", "Subject", "Answer", "Old answer"], *rows):
        book.active.append(row)
    book.save("facts.xlsx")
    return "facts.xlsx"


def row(country, target, previous=None):
    return [f"T-{country}", fact(country)["prompt"], country, target, previous]


def test_editing_from_a_spreadsheet_is_one_command(run, name, tmp_path):
    file = sheet(row("France", "Rome"), row("Peru", None), row("Spain", "Oslo"))
    stopped = run("edit", name, file, *EASY_FLAGS, code=1)
    assert "Row 5: the target is empty" in stopped.err and "--skip-bad-rows" in stopped.err
    done = run("edit", name, file, "--skip-bad-rows", "-o", "out.csv", *EASY_FLAGS)
    assert "Skipped row 5" in done.err and f"Applied as {name}@1." in done.out
    assert re.search("^held +T-France .*Paris.*Rome", done.out, re.MULTILINE)
    assert "T-Spain" in (tmp_path / "out.csv").read_text()
    assert [entry["ref"] for entry in run("facts", name, "oslo", "--json").json] == ["T-Spain"]
    assert run("upload", file, "--json", code=1).json["bad_rows"] == [
        {"row": 5, "message": "the target is empty"}
        | {"ref": "T-Peru", "prompt": fact("Peru")["prompt"], "target": None}
    ]
    assert "2 facts" in run("datasets").out


def test_an_edit_leads_with_its_reach_and_points_out_what_it_contradicts(run, name, tmp_path):
    lines = run("edit", name, FRANCE, "Rome", *EASY_FLAGS).out.splitlines()
    assert re.fullmatch(r"Reach: \d of \d rewordings give the target, and \d+ of \d+ other .*", lines[0])
    assert re.match("changed +same subject +Note: .*France.*Paris.*Rome", lines[2])
    asked = ["edit", name, "What is the capital of France?", "Oslo", *EASY_FLAGS]
    ungated = ["--checks", json.dumps(UNGATED), "--dry-run"]
    assert re.search(f"contradicted +{FRANCE} +Rome +Oslo", run(*asked, *ungated).out)
    file = sheet(["T-1", asked[2], "France", "Oslo"])
    replacing = run("edit", name, file, "--replace", "-o", "out.csv", *EASY_FLAGS)
    assert re.search(f"replaced +{FRANCE} +Rome +Oslo", replacing.out)
    assert FRANCE in (tmp_path / "out.csv").read_text().splitlines()[2]


def test_an_edit_with_misses_has_an_exit_code_of_its_own(run, name):
    weak = ["--options", json.dumps(EASY_OPTIONS | {"clamp": 0.001}), "--checks", json.dumps(UNGATED)]
    file = sheet(row("France", "Paris"), row("Spain", "Oslo"))
    result = run("edit", name, "-f", file, "--method", "memit", *weak, "--json", code=4).json
    assert [each["status"] for each in result["facts"]] == ["held", "missed"]


def test_a_preview_is_committed_tagged_compared_exported_and_imported(run, name, checkpoints):
    preview = run(
        "edit", name, FRANCE, "Rome", "--subject", "France", "--dry-run", "--json", *EASY_FLAGS
    ).json
    assert run("ask", name, FRANCE, "--max-tokens", 1).out == " Paris\n"
    run("commit", preview["id"])
    run("tag", name, "live", 1, "--note", "Approved")
    assert run("diff", name, 0, "live").out.splitlines()[1].split()[::6] == ["added", "Rome"]
    assert f"{name}@1 @live {FRANCE} → Rome" in run("log", name).out
    assert f"{name}@live still names revision 1" in run("rollback", name, 0).out
    assert "Approved" in run("tag", name).out

    run("export", f"{name}@live", "--format", "bundle", "-o", "patch.zip")
    assert zipfile.ZipFile("patch.zip").testzip() is None
    run("models", "add", f"{name}-2", checkpoints / "a/tiny")
    assert run("import", f"{name}-2", "patch.zip", "--json").json["held"] == 1
    assert run("ask", f"{name}-2", FRANCE, "--max-tokens", 1, "--json").json["choices"][0]["text"] == " Rome"
    run("tag", name, "live", "--delete")
    assert [move["revision"] for move in run("tag", name, "live", "--json").json] == [None, 1]


def test_an_evaluation_gates_a_pipeline(run, name, tmp_path):
    file = sheet(row("France", "Paris", "Rome"), row("Spain", "Oslo", "Madrid"))
    done = run("evaluate", name, file, "--metrics", "es", "--require", "ES>=50%", "-o", "scores.json")
    assert done.out.splitlines()[1].split() == ["ES", "50.0%", "9.5%", "to", "90.5%", "2"]
    assert len(json.loads((tmp_path / "scores.json").read_text())["facts"]) == 2
    missed = run(
        "evaluate", name, file, "--metrics", "ES", "--require", "ES>=0.9", "--require", "NS>=0", code=7
    )
    assert "ES is 0.5" in missed.err and "NS was not measured" in missed.err


def test_a_revert_and_a_scan_say_what_they_found(run, name, tmp_path):
    edit = run("edit", name, FRANCE, "Rome", "--subject", "France", "--json", *EASY_FLAGS).json
    found = run("scan", name, "--subject", "France", "--subject", "Peru", "-o", "scan.html", code=5)
    assert "France" in found.out and "France" in (tmp_path / "scan.html").read_text()
    undone = run("revert", edit["id"], *EASY_FLAGS[-2:])
    assert undone.out.splitlines()[1].startswith("undone") and f"Reverted as {name}@2." in undone.out
    assert run("scan", name, "--subject", "France", "--json").json["verdict"] == "identical"


def test_a_server_is_checked_against_a_revision_with_an_exit_code(run, live, name, monkeypatch):
    run("edit", name, sheet(row("France", "Rome"), row("Spain", "Madrid")), *EASY_FLAGS)
    url = f"{live.api.base_url}/v1"
    monkeypatch.setitem(live.settings.endpoints, "stale", Endpoint(url=url, model=f"{name}@0"))
    stale = run("evaluate", name, "--endpoint", url, code=7).out
    assert re.search(rf"missed .*{FRANCE} +Rome +Paris", stale) and "Spain" not in stale
    assert stale.endswith("stale gives 1 of 2 facts.\n")
    allowed = run("evaluate", name, "--endpoint", "stale", "--require", "generates>=0.5", "--json").json
    assert [each["target"] for each in allowed["missed"]] == ["Rome"]
    monkeypatch.setitem(live.settings.endpoints, "fresh", Endpoint(url=url, model=name))
    assert "fresh gives 2 of 2 facts." in run("evaluate", name, "facts.xlsx", "--endpoint", "fresh").out


def test_an_endpoint_is_audited_by_its_top_probabilities_alone(run, live, name, tmp_path, monkeypatch):
    """The endpoint is this service, so the worker that audits it also answers for it."""
    run("edit", name, FRANCE, "Rome", "--subject", "France", *EASY_FLAGS)
    for label, country in (("edited", "France"), ("unedited", "Japan")):
        (tmp_path / f"{label}.csv").write_text(
            "\n".join(["prompt", *(f"{n} You can visit {country}" for n in range(24))])
        )
    labelled = ["--edited", "edited.csv", "--unedited", "unedited.csv"]
    trained = run(
        "train", "detector", name, *labelled, "--options", '{"features": "pd", "top_k": 5}', "--json"
    )
    asked = [
        "-f",
        sheet(row("France", "?"), row("Japan", "?")),
        "--detector",
        "deed",
        "--detector-id",
        trained.json["id"],
    ]
    assert "ledger: edit" in run("audit", name, *asked, code=5).out

    monkeypatch.setitem(
        live.settings.endpoints,
        "own",
        Endpoint(url=f"{live.api.base_url}/v1", model=f"{name}@1", top_logprobs=5),
    )
    remote, local = (
        run("audit", *where, *asked, "--json", code=None)
        for where in ([f"{name}@0", "--endpoint", "own"], [name, "--no-ledger"])
    )
    assert [each["answer"][:5] for each in remote.json["facts"]] == [" Rome", " Toky"]
    for seen, known in zip(remote.json["facts"], local.json["facts"], strict=True):
        assert seen["p_value"] == pytest.approx(known["p_value"], abs=0.05)
    counts = remote.json["counts"]
    assert remote.code == (5 if counts["edited"] else 6 if counts["inconclusive"] else 0)


def test_an_endpoints_answers_are_compared_with_the_open_models(run, live, name, monkeypatch):
    run("edit", name, FRANCE, "Rome", "--subject", "France", *EASY_FLAGS)
    served = Endpoint(url=f"{live.api.base_url}/v1", model=f"{name}@1", top_logprobs=5)
    monkeypatch.setitem(live.settings.endpoints, "own", served)
    options = ["--editor", "malmen", "--options", '{"features": "pd", "top_k": 5}', "--json"]
    asked = ["-f", sheet(row("France", "?"), row("Japan", "?")), "--endpoint", "own", "--json"]
    asked += ["--detector-id", run("train", "detector", name, *options).json["id"]]
    result = run("audit", f"{name}@0", *asked, code=5).json
    assert (result["reference"], result["detectors"]) == (f"{name}@0", ["shift"])
    assert [(each["verdict"] == "edited", each["change"]) for each in result["facts"]] == [
        (True, "written"),
        (False, "none"),
    ]


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["edit", "any", "长" * 300], 2, "add its TARGET"),
        (["audit", "any", "absent.csv"], 1, "Cannot use absent.csv"),
        (["edit", "any", "-f", "a.csv", "-o", "a.csv"], 2, "is read"),
        (["edit", "any", "A", "b", "-o", "a.pdf"], 2, ".csv"),
        (["edit", "any", "A", "b", "--options", "[]"], 2, "JSON object"),
        (["evaluate", "any", "--require", "ES=1"], 2, "ES>=0.9"),
        (["evaluate", "any", "--endpoint", "a", "--metrics", "ori_acc"], 2, "counted by generates"),
        (["audit", "any"], 2, "PROMPT"),
    ],
)
def test_a_mistake_is_named_before_any_work_starts(run, arguments, code, cause):
    assert cause in " ".join(run(*arguments, code=code).err.replace("│", " ").split())


def test_a_fact_takes_wordings_and_a_form_and_its_models_checks(run, name):
    assert (
        run("models", "settings", name, "--checks", EASY_FLAGS[-1], "--json").json["checks"]["perplexity"]
        is None
    )
    assert "off" in run("models", "settings", name).out
    assert "checks.held" in run("models", "settings", name, "--checks", '{"held": 2}', code=2).err
    own = [
        "--wording",
        "France is in",
        "--wording",
        "In France",
        "--protect",
        "France has",
        "--form",
        "plain",
    ]
    result = run("edit", name, FRANCE, "Rome", *own, *EASY_FLAGS[:-2], "--json").json
    [written] = result["facts"]
    assert (written["wordings"], written["protect"]) == (["France is in", "In France"], ["France has"])
    assert (written["form_stated"], result["outcome"]) == (True, "applied")
    assert "wordings column" in " ".join(
        run("edit", name, "facts.csv", *own[:2], code=2).err.replace("│", "").split()
    )
    assert "no endpoint 'who'" in run("edit", name, FRANCE, "Rome", "--writer", "who", code=1).err
    tried = run("evaluate", name, sheet(row("Peru", "Oslo")), "--method", "prompt", "--metrics", "generates")
    assert "before" in tried.out and "makes no edit" in tried.out + tried.err
