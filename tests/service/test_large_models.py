"""What a worker does differently once patches and statistics are large, and what it says of a model."""

import json
import subprocess
import sys
import weakref

import pytest
import torch
from transformers import AutoConfig
from typer.testing import CliRunner

from factpatch.app.cli import cli
from factpatch.app.settings import Settings
from factpatch.app.store import models
from factpatch.app.store.blobs import Blobs, Damaged
from factpatch.models import artifact as artifacts
from factpatch.models.artifact import Artifact
from factpatch.models.specs.checkpoints import CheckpointInfo
from factpatch.models.specs.options import EDITOR_NAMES
from factpatch.workers.capacity import Capacity
from factpatch.workers.doctor import diagnose, main
from tests.service.api import UNGATED, fact, ok, result_of
from tests.service.live import answering
from tests.service.site import on_sqlite
from tests.tiny import save_tiny

GIB = 2**30
BRIEF_UNKE = {"steps": 1, "block_steps": 1, "rewordings": 0, "preservation_samples": 1, "retries": 0}
MISTRAL_7B = AutoConfig.for_model("mistral", dtype="bfloat16")


@pytest.fixture
def reads(monkeypatch):
    """The digests of the files that workers open."""
    opened, usual = [], Blobs.checked_file
    monkeypatch.setattr(
        Blobs, "checked_file", lambda self, digest: opened.append(digest) or usual(self, digest)
    )
    return opened


@on_sqlite
def test_a_completion_reads_only_the_patches_that_the_weights_lack(site, api, model, reads, monkeypatch):
    editing = site.worker

    def write(number):
        site.worker, serving = editing, site.worker
        checks = UNGATED | {"reworded": None, "unchanged": None}
        site.edit(model, fact(f"Land {number}"), method="unke", options=BRIEF_UNKE, checks=checks)
        site.worker = serving
        reads.clear()

    for number in range(12):
        write(number)
    # Its cache has room for no patch but the last.
    monkeypatch.setattr(site, "worker", site.new_worker(artifact_memory_gb=1e-9))
    with answering(site):
        first = api.ask(model)
        assert len(reads) == 12
        assert (api.ask(model), len(reads)) == (first, 12)
        write(12)
        api.ask(model)
        assert reads == [site.weights(model).patches[-1]]
    with site.worker.loaded.hold([site.weights(model)]) as [ours], site.serving(model, editing) as theirs:
        assert all(torch.equal(tensor, theirs.parameters[name]) for name, tensor in ours.parameters.items())


@on_sqlite
def test_large_artifacts_go_through_files_and_are_the_same(site, api, model, unseen, monkeypatch):
    site.edit(model)
    shared = torch.arange(12.0).view(3, 4)
    tensors = {"whole": shared, "part": shared[1:], "turned": shared.T}
    small, loaded = Artifact(tensors, {"of": "a test"}), site.new_worker().loaded
    content, digest = small.to_bytes(), small.digest

    monkeypatch.setattr(artifacts, "MAPPED_FROM", 0)
    with monkeypatch.context() as patched:
        patched.delattr(Artifact, "to_bytes")
        patched.delattr(Artifact, "from_bytes")
        large = Artifact(tensors, small.summary)
        assert loaded.save(large) == large.digest == digest
        mapped = loaded.artifact(digest)
    assert mapped.to_bytes() == content
    del mapped
    loaded.shed()
    site.store.blobs.path(digest).write_bytes(content[:-1] + b"!")
    with pytest.raises(Damaged):
        loaded.artifact(digest)
    site.store.blobs.path(digest).unlink()

    monkeypatch.setattr(site, "worker", site.new_worker())
    fresh = site.register(unseen)
    site.edit(fresh)
    assert site.gives(fresh, France="Rome") == ["France"]


@on_sqlite
def test_a_patch_does_not_drive_the_statistics_out(site, model, reads, monkeypatch):
    monkeypatch.setattr(site, "worker", site.new_worker(artifact_memory_gb=1e-9))
    statistics = site.worker.loaded.save(Artifact({"0": torch.eye(9)}, {}))
    site.edit(model)
    site.worker.loaded.artifact(statistics)
    site.worker.loaded.patches(site.weights(model))
    site.worker.loaded.artifact(statistics)
    assert reads.count(statistics) == 1


@on_sqlite
def test_a_worker_with_a_gpu_gives_back_what_a_job_derived_and_idle_models(site, model, monkeypatch):
    monkeypatch.setattr(site, "worker", site.new_worker())
    loaded = site.worker.loaded
    loaded.capacity = Capacity(8 * GIB, gpu=8 * GIB)
    kept = loaded.artifact(loaded.save(Artifact({"0": torch.eye(3)}, {})))
    derived = weakref.ref(kept.derive("inverse", lambda: torch.eye(3)))
    site.edit(model)
    loaded.unload_if_idle(3600)
    assert (derived(), loaded.names()) == (None, [model])
    loaded.unload_if_idle(0)
    assert loaded.names() == []


@on_sqlite
def test_a_model_says_which_pass_and_editors_apply(site, api, model, checkpoints):
    hybrid, routed = (
        site.register(save_tiny(checkpoints / family, family, taught=False)) for family in ("lfm2", "mixtral")
    )
    shown = {name: ok(api.get(f"/models/{name}")) for name in (model, hybrid, routed)}
    usual = {"editors": list(EDITOR_NAMES), "refused": {}, "detectors": ["deed", "trace", "weights", "shift"]}
    assert shown[model]["support"] == usual | {"forward": "packed"}
    assert shown[hybrid]["support"] == usual | {"forward": "plain"}
    assert shown[routed]["support"]["editors"] == ["unke", "lora", "finetune"]
    # Released clients refuse a checkpoint that has any other field.
    assert set(shown[hybrid]["checkpoint"]) == set(CheckpointInfo.model_fields) - {"fit"}
    with site.serving(hybrid) as lm:
        assert lm.forward_pass == "plain"

    said = CliRunner().invoke(cli, ["models", "show", routed, "--url", str(api.base_url)]).stdout
    assert all(part in said for part in ("Forward pass: packed", "Editors: unke", "Not for rome, memit"))

    error = site.finish(api.edit(routed))["error"]
    assert error["code"] == "unsupported-editor"
    assert shown[routed]["support"]["refused"]["memit"] in error["detail"]
    checks = UNGATED | {"reworded": None, "unchanged": None}
    report = site.edit(routed, method="auto", options={"unke": BRIEF_UNKE}, checks=checks)
    assert "UnKE wrote the short facts" in report["warnings"][0]
    scan = {"model": routed, "subjects": ["France", "Peru"], "explain": 0}
    assert result_of(site.finish(ok(api.post("/scans", json=scan))))["verdict"] == "edited"

    with site.store.transition() as session:
        row = models.get(session, model)
        row.checkpoint = {key: value for key, value in row.checkpoint.items() if key != "fit"}
    assert ok(api.get(f"/models/{model}"))["support"] == shown[model]["support"]


def test_the_doctor_weighs_a_model_from_its_config_alone(tmp_path):
    MISTRAL_7B.save_pretrained(tmp_path)
    settings = Settings(data_dir=tmp_path, device="cpu", dtype="bfloat16")
    found = diagnose(str(tmp_path), settings, Capacity(64 * GIB, gpu=20 * GIB))
    sizes = {(each.work, each.resource): round(each.needed / GIB, 1) for each in found.demands}
    assert (found.parameters, found.support.editors) == (7_241_732_096, list(EDITOR_NAMES))
    assert (sizes["serving", "GPU memory"], sizes["memit", "GPU memory"]) == (13.5, 23.4)
    assert sizes["memit", "memory"] == 10
    assert {each.work for each in found.demands if not each.fits} >= {"rome", "memit"}
    assert all(each.fits for each in found.demands if each.work in ("serving", "precise", "unke"))


def test_the_doctor_command_says_what_applies(tmp_path):
    save_tiny(tmp_path, "mixtral", taught=False)
    (tmp_path / "model.safetensors").unlink()
    command = [sys.executable, "-c", "from factpatch.app.cli import main; main()", "doctor", str(tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert all(part in done.stdout for part in ("is supported: mixtral", "Editors: unke", "routed experts"))


def test_the_doctor_gives_the_reason_for_a_refusal(tmp_path, capsys):
    (tmp_path / "config.json").write_text('{"model_type": "llama", "quantization_config": {"bits": 4}}')
    assert main(str(tmp_path)) == 1
    assert json.loads(capsys.readouterr().out)["code"] == "quantised-checkpoint"
