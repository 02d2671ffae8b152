"""A PEFT LoRA adapter's folder, as a patch for its base."""

import re
from pathlib import Path
from typing import Any

from safetensors.torch import load_file

from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.patch import LowRank, Patch
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.pinning import read_json, reading

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_FACTOR = re.compile(r"base_model\.model\.(.+)\.lora_([AB])\.weight")
# With any of these, PEFT does more than add b·a to the base's matrices.
_NOT_ADDED = ("use_dora", "alora_invocation_tokens", "layer_replication", "use_qalora")
_CHANGE_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")
_REMEDY = "Merge it into its base with PEFT, and register the result."


def read_adapter(lm: LanguageModel, folder: Path) -> Patch:
    for name in (CONFIG, WEIGHTS):
        if not (folder / name).is_file():
            raise _bad(
                f"{folder.name} has no {name}. Only safetensors are read, since a pickle can run code."
            )
    try:
        config = read_json(folder / CONFIG)
        with reading(folder / WEIGHTS):
            tensors = load_file(folder / WEIGHTS)
    except Refusal as refusal:
        raise _bad(str(refusal)) from refusal
    _screen(config)
    if other := [name for name in tensors if not _FACTOR.fullmatch(name)]:
        raise _bad(f"The adapter has {min(other)}, which is no LoRA factor of a matrix. {_REMEDY}")
    changes = {}
    for module in sorted({_FACTOR.sub(r"\1", name) for name in tensors}):
        name = f"{module}.weight"
        if name not in lm.projections or name not in lm.parameters:
            raise _bad(
                f"The adapter changes {module}, which is no matrix of this model's own. Name its base."
            )
        a, b = (tensors.get(f"base_model.model.{module}.lora_{part}.weight") for part in "AB")
        outputs, inputs = lm.projections[name].matrix.shape
        if a is None or b is None or a.shape[1:] != (inputs,) or b.shape != (outputs, len(a)) or not len(a):
            raise _bad(f"The adapter's factors for {module} do not fit this model. Name its base.")
        changes[name] = LowRank(b.float() * _scale(config, module, len(a)), a.float())
    return Patch(changes)


def _screen(config: dict[str, Any]) -> None:
    if (kind := config.get("peft_type")) != "LORA":
        raise _bad(f"The adapter's peft_type is {kind!r}, and only LORA is read. {_REMEDY}")
    unread = [key for key in _NOT_ADDED if config.get(key)]
    unread += ["init_lora_weights"] * str(config.get("init_lora_weights")).lower().startswith(
        _CHANGE_THE_BASE
    )
    if unread:
        raise _bad(f"The adapter's {unread[0]} makes it more than a sum with its base. {_REMEDY}")


def _scale(config: dict[str, Any], module: str, rank: int) -> float:
    """PEFT takes a pattern for a regular expression, which a stranger's file must not make us run."""
    patterns = config.get("alpha_pattern") or {}
    if not isinstance(patterns, dict) or not all(re.fullmatch(r"[\w.]+", key) for key in patterns):
        raise _bad(f"The adapter's alpha_pattern has more than modules' names. {_REMEDY}")
    own = (alpha for key, alpha in patterns.items() if f".{module}".endswith(f".{key}"))
    alpha = next(own, config.get("lora_alpha", 8))
    if not isinstance(alpha, int | float):
        raise _bad(f"The adapter's alpha for {module} is {alpha!r}, which is no number.")
    return float(alpha / (rank**0.5 if config.get("use_rslora") else rank))


def _bad(message: str) -> Refusal:
    return Refusal("bad-adapter", message, field="adapter")
