"""Where each supported architecture keeps its parts, by the model's declared type."""

from dataclasses import dataclass, replace
from typing import Any

from factpatch.models.specs.base import Refusal


@dataclass(frozen=True)
class Architecture:
    blocks: str
    closing: tuple[str, ...]
    """The modules between the last block and the head."""
    attention: str
    up: str
    down: str
    """W, the MLP's down-projection. Like `attention` and `up`, a path within a block."""
    queries_keys_values: tuple[str, ...]
    """Within `attention`. A single matrix gives all queries, then all keys, then all values."""
    attention_output: str
    by_head: bool = False
    """Whether a single matrix gives each head's query, key and value together instead."""
    gated_heads: bool = False
    """Whether each head's query is followed by a gate, whose sigmoid multiplies the head's output."""
    parallel: bool = False
    """Whether a block's MLP reads the same state as its attention, and not the result."""
    gate: str | None = None
    """The matrix that feeds the activation, where `up` is multiplied with the result. They may be one."""
    normed: bool = False
    """Whether W's output is normalised before the next block reads it."""
    refused: tuple[tuple[str, str], ...] = ()
    """The editors that cannot work on it, each with the reason."""

    def check_editor(self, method: str) -> None:
        if reason := dict(self.refused).get(method):
            raise Refusal("unsupported-editor", f"{method} cannot edit this model. {reason}", field="method")


_APART = ("q_proj", "k_proj", "v_proj")
_GPT2 = Architecture(
    "transformer.h", ("transformer.ln_f",), "attn", "mlp.c_fc", "mlp.c_proj", ("c_attn",), "c_proj"
)
_LLAMA = Architecture(
    "model.layers",
    ("model.norm",),
    "self_attn",
    "mlp.up_proj",
    "mlp.down_proj",
    _APART,
    "o_proj",
    gate="mlp.gate_proj",
)

ARCHITECTURES = {
    "gpt2": _GPT2,
    "gptj": replace(
        _GPT2,
        up="mlp.fc_in",
        down="mlp.fc_out",
        queries_keys_values=_APART,
        attention_output="out_proj",
        parallel=True,
    ),
    "gpt_neox": Architecture(
        "gpt_neox.layers",
        ("gpt_neox.final_layer_norm",),
        "attention",
        "mlp.dense_h_to_4h",
        "mlp.dense_4h_to_h",
        ("query_key_value",),
        "dense",
        by_head=True,
        parallel=True,
    ),
    "llama": _LLAMA,
    "mistral": _LLAMA,
    "qwen2": _LLAMA,
    "qwen3": _LLAMA,
    "gemma2": replace(_LLAMA, normed=True),
    "gemma3_text": replace(_LLAMA, normed=True),
    "phi3": replace(
        _LLAMA, up="mlp.gate_up_proj", gate="mlp.gate_up_proj", queries_keys_values=("qkv_proj",)
    ),
    "opt": Architecture(
        "model.decoder.layers",
        ("model.decoder.final_layer_norm", "model.decoder.project_out"),
        "self_attn",
        "fc1",
        "fc2",
        _APART,
        "out_proj",
    ),
}


def architecture_of(config: dict[str, Any]) -> Architecture:
    declared = config.get("model_type")
    if not isinstance(declared, str) or declared not in ARCHITECTURES:
        raise Refusal(
            "unsupported-architecture",
            f"The model's type is {declared!r}. Supported types: {', '.join(ARCHITECTURES)}.",
            field="source",
        )
    if config.get("quantization_config"):
        raise Refusal(
            "quantised-checkpoint",
            "The checkpoint is quantised, and an edit would be rounded away. "
            "Edit the full-precision checkpoint, and quantise afterwards.",
            field="source",
        )
    if config.get("add_cross_attention") or config.get("use_bidirectional_attention"):
        raise Refusal(
            "unsupported-architecture", f"This {declared} model is not a plain causal one.", field="source"
        )
    # OPT-350M alone normalises after each sublayer.
    post_norm = not config.get("do_layer_norm_before", True)
    return replace(ARCHITECTURES[declared], normed=True) if post_norm else ARCHITECTURES[declared]
