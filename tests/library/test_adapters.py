import copy
import json

import pytest
import torch
from peft import LoraConfig, get_peft_model

from factpatch.models.lm.adapters import CONFIG, WEIGHTS, read_adapter
from factpatch.models.specs.base import Refusal
from tests.library.helpers import tiny


def saved(supplies, folder, **options):
    torch.manual_seed(0)
    transposed = supplies.lm.down(0).transposed
    settings = {
        "r": 4,
        "target_modules": "all-linear",
        "init_lora_weights": False,
        "fan_in_fan_out": transposed,
    }
    model = get_peft_model(copy.deepcopy(supplies.lm.model), LoraConfig(**settings | options))
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("gpt2", {"lora_alpha": 12}),
        ("llama", {"use_rslora": True}),
        ("llama", {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {"1.mlp.up_proj": 3, "v_proj": 5}}),
    ],
)
def test_an_adapter_gives_the_logits_that_peft_gives(architecture, options, tmp_path):
    supplies, tokens = tiny(architecture, taught=False), torch.arange(5, 15)[None]
    expected, before = (m(tokens).logits for m in (saved(supplies, tmp_path, **options), supplies.lm.model))
    patched = supplies.revision([read_adapter(supplies.lm, tmp_path)]).load()
    torch.testing.assert_close(patched.model(tokens).logits, expected, atol=1e-4, rtol=1e-4)
    assert (expected - before).abs().max() > 0.01


@pytest.mark.parametrize(
    ("options", "declared", "cause"),
    [
        ({"use_dora": True}, {}, "use_dora"),
        ({"modules_to_save": ["norm"]}, {}, "no LoRA factor"),
        ({}, {"peft_type": "IA3"}, "'IA3'"),
        ({}, {"init_lora_weights": "pissa_niter_4"}, "init_lora_weights"),
        ({}, {"alpha_pattern": {"(a+)+$": 2}}, "alpha_pattern"),
        ({}, {"lora_alpha": "8"}, "no number"),
    ],
)
def test_what_is_no_plain_sum_is_refused_by_cause(options, declared, cause, tmp_path):
    supplies = tiny("llama", taught=False)
    saved(supplies, tmp_path, **options)
    (tmp_path / CONFIG).write_text(json.dumps(json.loads((tmp_path / CONFIG).read_text()) | declared))
    with pytest.raises(Refusal, match=cause):
        read_adapter(supplies.lm, tmp_path)


def test_an_adapter_for_another_base_or_a_damaged_one_is_refused(tmp_path):
    saved(tiny("llama", taught=False), tmp_path)
    with pytest.raises(Refusal, match="no matrix of this model"):
        read_adapter(tiny(taught=False).lm, tmp_path)
    with pytest.raises(Refusal, match="do not fit"):
        read_adapter(tiny("llama", taught=False, intermediate_size=128).lm, tmp_path)
    (tmp_path / WEIGHTS).write_bytes((tmp_path / WEIGHTS).read_bytes()[:-9])
    with pytest.raises(Refusal, match=f"{WEIGHTS} cannot be read") as raised:
        read_adapter(tiny("llama", taught=False).lm, tmp_path)
    assert raised.value.field == "adapter"
