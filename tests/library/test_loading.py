import json

import pytest
import safetensors.torch
import torch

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
        ({"model_type": "bloom"}, "'bloom'. Supported types: gpt2"),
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
