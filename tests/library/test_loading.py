import json
import pickle
import shutil
from pathlib import Path

import httpx
import huggingface_hub
import pytest
import safetensors.torch
import torch
from huggingface_hub.errors import GatedRepoError

from factpatch.models.lm import loading
from factpatch.models.specs.base import Refusal
from tests.tiny import save_tiny, tiny_model


@pytest.fixture
def folder(tmp_path):
    return save_tiny(tmp_path / "model", taught=False)


def amend(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_a_sharded_checkpoint_is_described_and_loaded(tmp_path):
    model, tokenizer = tiny_model("llama", taught=False, chat=True)
    model.bfloat16().save_pretrained(tmp_path, max_shard_size="200KB")
    tokenizer.save_pretrained(tmp_path)
    info = loading.inspect(tmp_path)
    assert (info.architecture, info.layers, info.dtype, info.chat) == ("llama", 4, "bfloat16", True)
    assert info.parameters == model.num_parameters()
    assert loading.load(tmp_path, expected=info.digests, device="cpu").dtype == torch.float32
    assert loading.load(tmp_path, dtype="bfloat16").dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"model_type": "t5"}, "'t5'.* Supported types: gpt2"),
        ({"model_type": "mamba"}, "'mamba' has no row .* its attention cannot be found"),
        ({"model_type": "gpt_oss"}, "sinks"),
        ({"model_type": "mine", "auto_map": {"AutoModel": "code.Mine"}}, "'mine'"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantised"),
        ({"n_layer": "many"}, "cannot be read"),
    ],
)
def test_an_unsupported_checkpoint_is_refused_with_the_reason(folder, fields, reason):
    amend(folder / "config.json", **fields)
    with pytest.raises(Refusal, match=reason):
        loading.inspect(folder)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("model.safetensors", None, "Only safetensors"),
        ("model.safetensors", "junk", "cannot be read"),
        ("tokenizer.json", None, "has no tokenizer"),
        ("tokenizer.json", "{}", "cannot be read"),
        ("config.json", "[1", "config.json cannot be read"),
    ],
)
def test_a_damaged_checkpoint_is_refused_with_the_reason(folder, name, content, reason):
    (folder / name).unlink()
    if content:
        (folder / name).write_text(content)
    with pytest.raises(Refusal, match=reason):
        loading.inspect(folder)


class Payload:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


def assert_refused(folder, reason):
    for attempt in (loading.inspect, loading.load):
        with pytest.raises(Refusal, match=reason):
            attempt(folder)


def test_a_pickle_is_never_opened(folder, tmp_path):
    marker, content = tmp_path / "ran", pickle.dumps(Payload(tmp_path / "ran"))
    (folder / "pytorch_model.bin").write_bytes(content)
    loading.load(folder, expected=loading.inspect(folder).digests)
    (folder / "model.safetensors").write_bytes(content)
    assert_refused(folder, "cannot be read")
    (folder / "model.safetensors").unlink()
    assert_refused(folder, "safetensors")
    index = {"metadata": {}, "weight_map": {"lm_head.weight": "pytorch_model.bin"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    assert_refused(folder, "Only safetensors")
    assert not marker.exists()
    pickle.loads(content)
    assert marker.exists()


def plant_code(folder, marker, *modules):
    for module in modules:
        (folder / module).parent.mkdir(exist_ok=True)
        (folder / module).write_text(f"open({str(marker)!r}, 'w').close()")


@pytest.mark.parametrize(
    ("name", "auto_map"),
    [
        ("config.json", {"AutoModelForCausalLM": "own.GPT2LMHeadModel"}),
        ("config.json", {"AutoConfig": "own.Config"}),
        ("tokenizer_config.json", {"AutoTokenizer": [None, "own.Tokenizer"]}),
        ("tokenizer_config.json", ["own.Tokenizer", None]),
    ],
)
def test_a_checkpoint_that_names_its_own_code_is_refused(folder, tmp_path, name, auto_map):
    plant_code(folder, tmp_path / "ran", "own.py")
    amend(folder / name, auto_map=auto_map)
    assert_refused(folder, "own code")
    assert not (tmp_path / "ran").exists()


def test_phi3_loads_without_the_code_that_it_ships(tmp_path):
    folder = save_tiny(tmp_path / "model", "phi3", taught=False)
    plant_code(folder, tmp_path / "ran", "modeling_phi3.py", "custom_generate/generate.py")
    amend(folder / "config.json", auto_map={"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"})
    loading.load(folder, expected=loading.inspect(folder).digests)
    assert not (tmp_path / "ran").exists()


def test_phi4_mini_loads_though_it_names_a_repository_as_its_tokenizer(tmp_path):
    folder = save_tiny(tmp_path, "phi3", taught=False)
    amend(folder / "config.json", auto_map={"AutoTokenizer": "Xenova/gpt-4o"})
    assert loading.load(folder).shape.type == "phi3"


def test_a_gated_repository_says_what_to_do(monkeypatch):
    def gated(*_, **__):
        request = httpx.Request("GET", "http://localhost/")
        raise GatedRepoError("401 Client Error.", response=httpx.Response(401, request=request))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", gated)
    with pytest.raises(Refusal, match=r"some/model is gated\. Accept its licence .* HF_TOKEN"):
        loading.download("some/model")


@pytest.mark.parametrize("reachable", [True, False])
def test_a_download_brings_the_licence_if_it_can_and_keeps_the_digests(folder, monkeypatch, reachable):
    digests = loading.inspect(folder).digests

    def hub(repo, allow_patterns, **_):
        offered = ["LICENSE", "preprocessor_config.json", "chat_template.json", "tekken.json", "weights.bin"]
        for name in huggingface_hub.utils.filter_repo_objects(offered, allow_patterns=allow_patterns):
            if not reachable:
                raise ConnectionError
            (folder / name).write_text('{"chat_template": "{{ messages }}"}')
        return folder

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: folder / "config.json")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", hub)
    before = set(folder.iterdir())
    assert loading.inspect(loading.download("some/model")).digests == digests
    new = {path.name for path in set(folder.iterdir()) - before}
    assert new == ({"LICENSE", "preprocessor_config.json", "chat_template.json"} if reachable else set())


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("adapter_config.json", "base_model_name_or_path"),
        ("config.json", "transformers_weights"),
        ("config.json", "configuration_files"),
        ("tokenizer_config.json", "fast_tokenizer_files"),
        ("tokenizer_config.json", "vocab"),
        ("model.safetensors.index.json", "weight_map"),
    ],
)
def test_a_checkpoint_may_not_point_at_files_elsewhere(folder, tmp_path, name, key):
    outside = shutil.copytree(folder, tmp_path / "outside")
    if key == "weight_map":
        (folder / "model.safetensors").unlink()
        outside = {"lm_head.weight": "../outside/model.safetensors"}
    if not (folder / name).exists():
        (folder / name).write_text("{}")
    amend(folder / name, **{key: outside if key == "weight_map" else str(outside)})
    assert_refused(folder, "adapter|redirects|Only safetensors")


def test_a_missing_tensor_is_not_filled_with_noise(folder):
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    del tensors["transformer.h.1.mlp.c_proj.weight"]
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    with pytest.raises(Refusal, match=r"lacks 1 .*h\.1\.mlp"):
        loading.load(folder)


def test_a_changed_part_is_named_on_load(folder):
    digests = loading.inspect(folder).digests
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    with pytest.raises(Refusal, match="chat_template changed"):
        loading.load(folder, expected=digests)
    save_tiny(folder, seed=1, taught=False)
    with pytest.raises(Refusal, match="weights"):
        loading.load(folder, expected=digests)


@pytest.mark.parametrize("setting", [{"device": "cuda:99"}, {"device": "tpu"}, {"dtype": "int4"}])
def test_an_unknown_device_or_dtype_is_refused(folder, setting):
    with pytest.raises(Refusal, match=next(iter(setting.values()))):
        loading.load(folder, **setting)
