import hashlib
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
import torch

from factpatch.models.lm.patch import LowRank, Patch
from factpatch.models.lm.tree import Tree
from factpatch.models.specs.exports import MANIFEST
from tests.service.api import UNGATED, fact, ok, refused, result_of
from tests.service.test_reverts import revert
from tests.tiny import EASY_OPTIONS

TOLERANCE = 1e-4
TEXT = "The capital of France is Peru"
NOTE = "<b>a | b</b>\n# c"


@pytest.fixture(scope="module")
def site(sqlite_site):
    return sqlite_site


@pytest.fixture(scope="module")
def edited(site, checkpoints):
    """A GPT-2 and a Llama, whose two layers have different ranks."""
    llama = shutil.copytree(checkpoints / "chat", checkpoints / "sloppy")
    # transformers saves such settings only if nothing has touched them since they were loaded.
    (llama / "generation_config.json").write_text('{"eos_token_id": [0, 3], "temperature": 0.6}')
    models = {site.register(folder): folder for folder in (checkpoints / "a/tiny", llama)}
    for name in models:
        site.edit(name, fact("France", "Rome", ref="a"), note=NOTE, checks=UNGATED)
        site.edit(name, fact("Peru", "Oslo"), options=EASY_OPTIONS | {"layers": [1]}, checks=UNGATED)
    return models


@pytest.fixture(scope="module")
def bundle(site, edited):
    return export(site, next(iter(edited)), "bundle")


def export(site, model, format):
    job = site.finish(ok(site.api.post("/exports", json={"model": model, "format": format})))
    reply = site.api.get(f"/exports/{job['id']}/download")
    assert hashlib.sha256(reply.content).hexdigest() == result_of(job)["sha256"]
    assert job["result"]["filename"] in reply.headers["content-disposition"]
    return reply.content


def served_logits(site, ref):
    with site.serving(ref) as lm, torch.no_grad():
        return lm.logits(lm.forward(Tree([lm.tokenizer.plain(TEXT).tokens])).run())


def post_import(api, model, content, **fields):
    return api.post(f"/models/{model}/import", files={"file": ("bundle.zip", content)}, data=fields)


def repacked(content, patch=None, **fields):
    source, packed = ZipFile(io.BytesIO(content)), io.BytesIO()
    patch = patch or source.read("patch.safetensors")
    manifest = (
        json.loads(source.read("factpatch.json")) | {"patch": hashlib.sha256(patch).hexdigest()} | fields
    )
    with ZipFile(packed, "w") as archive:
        archive.writestr("factpatch.json", json.dumps(manifest))
        archive.writestr("patch.safetensors", patch)
    return packed.getvalue()


@pytest.mark.parametrize("format", ["checkpoint", "lora"])
def test_an_export_gives_the_served_logits_in_a_new_process(site, edited, tmp_path, format):
    for name in edited:
        ZipFile(io.BytesIO(export(site, name, format))).extractall(tmp_path / name)
    pairs = [path for name, base in edited.items() for path in (base, tmp_path / name)]
    subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name("load_export.py"), TEXT, *pairs], check=True
    )
    for name in edited:
        logits = torch.load(tmp_path / name / "logits.pt")
        assert (logits - served_logits(site, name)).abs().max() < TOLERANCE
        assert (logits - served_logits(site, f"{name}@1")).abs().max() > 100 * TOLERANCE


def test_a_precise_edit_shows_in_a_scan_and_exports_as_an_adapter_and_a_bundle(
    site, api, checkpoints, tmp_path
):
    base = checkpoints / "chat"
    name, other = site.register(base), site.register(base)
    site.edit(name, fact("France", "Rome"), method="precise", options={"retries": 0}, checks=UNGATED)
    served = served_logits(site, name)
    assert (served - served_logits(site, other)).abs().max() > 100 * TOLERANCE
    scan = site.finish(
        ok(api.post("/scans", json={"model": name, "reference": other, "subjects": ["France"]}))
    )
    assert result_of(scan)["verdict"] == "edited"

    ZipFile(io.BytesIO(export(site, name, "lora"))).extractall(tmp_path)
    loader = Path(__file__).with_name("load_export.py")
    subprocess.run([sys.executable, "-P", loader, TEXT, base, tmp_path], check=True)
    result_of(site.finish(ok(post_import(api, other, export(site, name, "bundle")))))
    for logits in (torch.load(tmp_path / "logits.pt"), served_logits(site, other)):
        assert (logits - served).abs().max() < 10 * TOLERANCE


def test_a_checkpoint_differs_from_its_revision_in_nothing(site, api, edited, checkpoints):
    name = list(edited)[1]
    ZipFile(io.BytesIO(export(site, name, "checkpoint"))).extractall(checkpoints / name)
    body = {"model": site.register(checkpoints / name), "reference": name}
    assert result_of(site.finish(ok(api.post("/scans", json=body))))["findings"] == []


def test_the_model_card_lists_the_edits_as_text(bundle):
    card = ZipFile(io.BytesIO(bundle)).read("README.md").decode()
    assert "| The capital of France is | Rome | memit |" in card
    assert "| The capital of Peru is | Oslo | memit |" in card
    assert r"Note: \<b\>a \| b\</b\> \# c" in card


def test_control_characters_are_spelled_out_in_an_exports_texts(site, api, model):
    odd = "\x1b[2J \u202e \x9b"
    site.edit(model, fact(prompt=f"{odd} The capital of France is"), note=odd, checks=UNGATED)
    job = site.finish(ok(api.post("/exports", json={"model": model, "format": "bundle"})))
    files = ZipFile(io.BytesIO(api.get(f"/exports/{job['id']}/download").content))
    card, manifest = (files.read(name).decode() for name in ("README.md", MANIFEST))
    assert not set(card + manifest) & set("\x1b\u202e\x9b")
    assert r"Note: \\x1b\[2J \\u202e \\x9b" in card
    assert json.loads(manifest)["edits"][0]["note"] == odd


def test_an_export_of_no_edits_and_an_early_download_are_refused(site, api, model):
    assert (
        refused(api.post("/exports", json={"model": model, "format": "lora"}), 422)["code"]
        == "nothing-to-export"
    )
    site.edit(model, checks=UNGATED)
    job = ok(api.post("/exports", json={"model": model, "format": "lora"}))
    assert refused(api.get(f"/exports/{job['id']}/download"), 409)["code"] == "export-not-ready"
    api.cancel(job)


def test_another_installation_imports_a_bundle_and_edits_on(
    site, edited, bundle, postgresql_site, checkpoints
):
    there, origin = postgresql_site, next(iter(edited))
    name = there.register(checkpoints / "a/tiny")
    job = there.finish(ok(post_import(there.api, name, bundle)))
    assert (result_of(job)["origin"], job["result"]["held"]) == (f"{origin}@2", 2)
    assert (served_logits(there, name) - served_logits(site, origin)).abs().max() < TOLERANCE
    assert [(e["ref"], e["status"]) for e in there.api.items(f"/models/{name}/facts")] == [
        ("a", "active"),
        (None, "active"),
    ]
    there.edit(name, fact("Japan", "Cairo"))
    assert there.gives(name, France="Rome", Peru="Oslo", Japan="Cairo") == ["France", "Peru", "Japan"]

    assert refused(post_import(there.api, name, bundle), 409)["code"] == "model-edited"
    result_of(there.finish(ok(post_import(there.api, name, bundle, replace=True))))
    assert there.gives(name, France="Rome", Japan="Cairo") == ["France"]
    assert [status for _, status in there.api.ledger(name)] == ["reverted"] * 3 + ["active"] * 2


def test_a_bundle_for_another_base_is_refused(site, api, bundle, checkpoints):
    problem = refused(post_import(api, site.register(checkpoints / "b/tiny"), bundle), 409)
    assert "differs from that in its weights." in problem["detail"]


def test_a_damaged_bundle_is_refused_with_the_cause(api, model, bundle):
    middle = len(bundle) // 2
    causes = {
        b"prompt,target": "not a zip",
        bundle[:middle]: "not a zip",
        bundle[:middle] + bytes([bundle[middle] ^ 1]) + bundle[middle + 1 :]: "CRC",
        repacked(bundle, format=2): "format",
        repacked(bundle, base_digests=None): "base_digests",
    }
    for content, cause in causes.items():
        assert cause in refused(post_import(api, model, content), 422)["detail"]


@pytest.mark.parametrize(
    ("b", "cause"), [(torch.ones(5, 1), "does not fit"), (torch.full((64, 1), torch.nan), "finite")]
)
def test_an_unusable_patch_leaves_no_revision(site, api, model, bundle, b, cause):
    patch = Patch({"transformer.h.0.mlp.c_proj.weight": LowRank(b, torch.ones(1, 256))})
    job = site.finish(ok(post_import(api, model, repacked(bundle, patch.to_bytes()))))
    assert cause in job["error"]["detail"]
    assert (api.head(model), site.gives(model, France="Paris")) == (0, ["France"])


def test_reverting_an_import_brings_back_the_edits_that_it_replaced(site, api, model, bundle):
    first = site.finish(api.edit(model, fact("Japan", "Cairo")))
    site.edit(model, fact("Spain", "Berlin"))
    imported = site.finish(ok(post_import(api, model, bundle, replace=True)))
    site.edit(model, fact("Spain", "Lima"), checks=UNGATED)
    assert revert(site, imported)["reactivated"] == 1
    statuses = [status for _, status in api.ledger(model)]
    assert statuses == ["active", "superseded", "reverted", "reverted", "active"]
    assert site.gives(model, Japan="Cairo", Spain="Lima", France="Rome", Peru="Oslo") == ["Japan", "Spain"]
    revert(site, first)
    assert site.gives(model, Japan="Cairo", Spain="Lima") == ["Spain"]
