"""A low-rank patch as a PEFT LoRA adapter."""

import json
from pathlib import Path

from safetensors.torch import save_file
from torch.nn.functional import pad

from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.patch import Patch
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.exports import Manifest

USUAL_IN_VLLM, MOST_IN_VLLM = 16, 512
_RANKS_IN_VLLM = (32, 64, 128, 256, 320, MOST_IN_VLLM)


def write_adapter(lm: LanguageModel, patch: Patch, manifest: Manifest, folder: Path) -> int:
    """Returns the rank. Matrices of a lower one are padded with zeros, since servers take one for all."""
    if patch.dense or not patch.low_rank:
        message = "An adapter holds only low-rank changes of matrices. Export a checkpoint or a bundle."
        raise Refusal("not-low-rank", message, field="format")
    rank = max(len(a) for _, a in patch.low_rank.values())
    modules = {name.removesuffix(".weight"): factors for name, factors in sorted(patch.low_rank.items())}
    tensors = {}
    for module, (b, a) in modules.items():
        spare = rank - len(a)
        tensors[f"base_model.model.{module}.lora_A.weight"] = pad(a, (0, 0, 0, spare)).contiguous()
        tensors[f"base_model.model.{module}.lora_B.weight"] = pad(b, (0, spare)).contiguous()
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": manifest.base,
        "revision": manifest.hub_commit,
        "r": rank,
        "lora_alpha": rank,
        "lora_dropout": 0.0,
        "bias": "none",
        "fan_in_fan_out": any(lm.projections[name].transposed for name in patch.low_rank),
        "target_modules": list(modules),
        "inference_mode": True,
    }
    save_file(tensors, folder / "adapter_model.safetensors", metadata={"format": "pt"})
    (folder / "adapter_config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
    return rank


def warnings_for(rank: int | None) -> list[str]:
    if rank is None or rank <= USUAL_IN_VLLM:
        return []
    if rank <= MOST_IN_VLLM:
        enough = min(each for each in _RANKS_IN_VLLM if each >= rank)
        return [f"The adapter has rank {rank}. Start vLLM with --max-lora-rank {enough}."]
    return [f"The adapter has rank {rank}, and vLLM takes {MOST_IN_VLLM} at most. Give vLLM a checkpoint."]
