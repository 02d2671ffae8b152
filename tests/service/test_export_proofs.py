"""What an export says about the facts in its weights, and the commands that a pipeline gates on."""

import io
from pathlib import Path
from zipfile import ZipFile

import pytest

from factpatch.models.export import run as exporting
from factpatch.models.export.adapter import warnings_for
from tests.llama_cpp import converted
from tests.service.api import EASY_FLAGS, UNGATED, fact, ok, refused, result_of
from tests.service.test_commands import live, name, run  # noqa: F401
from tests.tiny import tiny_model

FRANCE = fact()["prompt"]


@pytest.fixture(scope="module")
def site(live):  # noqa: F811
    return live


def exported(api, model, **body):
    return api.ended(ok(api.post("/exports", json={"model": model} | body)))


def test_facts_that_a_rounding_loses_are_named_and_set_the_exit_code(run, name, monkeypatch):  # noqa: F811
    run("edit", name, FRANCE, "Rome", *EASY_FLAGS, "--rounding", "8bit")
    assert "In 8bit weights, 1 of 1 facts hold." in run("export", name, "--rounding", "8bit").out
    # A rounding under which the whole change snaps back.
    monkeypatch.setattr(
        exporting, "rounded_values", lambda lm, _: [(n, lm.weights.base(n)) for n in lm.weights.changes()]
    )
    shown = run("export", name, "--rounding", "4bit", "-o", "lost.zip", code=4).out
    assert f"{FRANCE}  Rome    Paris" in shown
    assert f"| {FRANCE} | Rome | Paris" in ZipFile("lost.zip").read("README.md").decode()


def test_a_failing_suite_sets_the_exit_code_and_keeps_the_tag(run, name):  # noqa: F811
    Path("tests.csv").write_text(f"prompt,must not say\n{FRANCE},Rome\n")
    assert f"{name}@live requires it" in run("suite", name, "smoke", "tests.csv", "--required-by", "live").out
    run("edit", name, FRANCE, "Rome", *EASY_FLAGS)
    assert f"`factpatch test {name}@1`" in run("tag", name, "live", 1, code=1).err
    assert "It says “Rome”." in run("test", name, code=8).out
    assert "it fails 1 of the 1 tests" in run("tag", name, "live", 1, code=1).err
    assert "FAILED smoke" in run("log", name).out
    assert [each["result"]["failed"] for each in run("suite", name, "--json").json] == [1]
    run("suite", name, "smoke", code=2)
    run("suite", name, "smoke", "--required-by", "")
    run("tag", name, "live", 1)
    run("suite", name, "smoke", "--delete")


def test_unke_exports_as_an_adapter_that_is_proved_again(api, name):  # noqa: F811
    options = {"preservation_samples": 2, "rewordings": 0}
    edit = result_of(api.ended(api.edit(name, method="unke", options=options, checks=UNGATED)))
    job = exported(api, name, format="lora")
    assert result_of(job)["proof"]["held"] == edit["counts"]["held"] == 1
    assert f"a fit of rank {job['result']['rank']} " in job["result"]["warnings"][0]
    card = ZipFile(io.BytesIO(api.get(f"/exports/{job['id']}/download").content)).read("README.md").decode()
    assert "merge_and_unload" in card and "In float32 weights, 1 of the 1 facts hold." in card


def test_a_gguf_export_is_refused_with_the_cause(api, name, checkpoints, tmp_path, monkeypatch):  # noqa: F811
    result_of(api.ended(api.edit(name)))
    outside, link = (
        converted(*tiny_model("llama", taught=False), tmp_path / "a.gguf"),
        checkpoints / "link.gguf",
    )
    link.symlink_to(outside)
    for body, cause in [
        ({"format": "gguf"}, "needs `gguf`"),
        ({"gguf": "a.gguf"}, "only for the formats gguf"),
        ({"format": "bundle", "rounding": "4bit"}, "only for the formats checkpoint"),
        *(({"format": "gguf", "gguf": str(path)}, "not under the model roots") for path in (outside, link)),
    ]:
        assert cause in refused(api.post("/exports", json={"model": name} | body), 422)["detail"]
    link.unlink()

    def failure():
        return exported(api, name, format="gguf-lora", gguf=str(link))["error"]["code"]

    assert failure() == "no-such-file"
    link.write_bytes(outside.read_bytes())
    assert failure() == "different-base"
    monkeypatch.setattr(exporting, "find_spec", lambda _: None)
    assert failure() == "gguf-not-installed"


def test_an_adapters_rank_comes_with_the_flag_that_vllm_needs():
    assert warnings_for(16) == []
    assert warnings_for(257)[0].endswith("--max-lora-rank 320.")
    assert "512 at most" in warnings_for(513)[0]
