"""Where each known architecture keeps its parts, by the model's declared type."""

import re
from dataclasses import dataclass, replace

from factpatch.models.specs.base import Refusal

UNSUPPORTED_EDITOR = "unsupported-editor"
ROUTED = re.compile(r"(^|\.)(experts|router|gate)\.")
"""Finds routed experts and their router in a parameter's name."""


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
    dense: tuple[str, str] | None = None
    """Where W is a shared expert's: that expert's path, and the MLP's in blocks that have no experts."""
    expert_gate: str | None = None
    """The matrix whose sigmoid multiplies the shared expert's output."""
    other_mixer: str | None = None
    """What takes the place of `attention` in some blocks."""
    packs: bool = True
    """Whether the packed pass is worth a try. A short check cannot show that it is right for all lengths."""
    known: bool = True
    """Whether it is from the table, and not found from the model's structure."""
    refused: tuple[tuple[str, str], ...] = ()
    """The editors that cannot work on it, each with the reason."""

    @property
    def routed(self) -> bool:
        """Whether the MLPs are routed experts only. Attention's output then stands in for W."""
        return self.down.startswith(f"{self.attention}.")

    def refusing(self, reason: str, *methods: str) -> "Architecture":
        return replace(self, refused=tuple((dict.fromkeys(methods, reason) | dict(self.refused)).items()))

    def check_editor(self, method: str) -> None:
        if reason := dict(self.refused).get(method):
            raise Refusal(UNSUPPORTED_EDITOR, f"{method} cannot edit this model. {reason}", field="method")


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
_NORMED = replace(_LLAMA, normed=True)
_QWEN_HYBRID = replace(_LLAMA, gated_heads=True, other_mixer="linear_attn", packs=False)


def with_shared_expert(row: Architecture, mlp: str, expert: str) -> Architecture:
    gate, up, down = (f"{mlp}.{expert}.{part}_proj" for part in ("gate", "up", "down"))
    return replace(row, gate=gate, up=up, down=down, dense=(f"{mlp}.{expert}.", f"{mlp}."))


def with_routed_experts(row: Architecture) -> Architecture:
    return replace(row, down=f"{row.attention}.{row.attention_output}").refusing(
        "Its MLPs are routed experts only, so no matrix of theirs reads every token. Use unke or lora.",
        *("rome", "memit", "mend", "malmen", "precise"),
    )


def with_expert_gate(row: Architecture, gate: str) -> Architecture:
    return replace(row, expert_gate=gate).refusing(
        "A gate scales all that its shared expert's neurons write. Use the method memit.", "precise"
    )


_QWEN_EXPERTS = with_expert_gate(
    with_shared_expert(_QWEN_HYBRID, "mlp", "shared_expert"), "mlp.shared_expert_gate"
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
    "gemma2": _NORMED,
    "gemma3_text": _NORMED,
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
    "ministral": _LLAMA,
    "ministral3": _LLAMA,
    "smollm3": _LLAMA,
    "granite": _LLAMA,
    "granitemoehybrid": replace(
        _LLAMA,
        up="shared_mlp.input_linear",
        gate="shared_mlp.input_linear",
        down="shared_mlp.output_linear",
        other_mixer="mamba",
        packs=False,
    ),
    "olmo2": _NORMED,
    "olmo3": _NORMED,
    "gemma4_text": _NORMED.refusing(
        "Its attention normalises its values, so a head cannot copy a tag. Use the method memit.", "precise"
    ),
    "qwen3_5_text": _QWEN_HYBRID,
    "lfm2": Architecture(
        "model.layers",
        ("model.embedding_norm",),
        "self_attn",
        "feed_forward.w3",
        "feed_forward.w2",
        _APART,
        "out_proj",
        gate="feed_forward.w1",
        other_mixer="conv",
        packs=False,
    ),
    "qwen3_5_moe_text": _QWEN_EXPERTS,
    "qwen3_next": _QWEN_EXPERTS,
    "llama4_text": replace(with_shared_expert(_LLAMA, "feed_forward", "shared_expert"), packs=False),
    "qwen3_moe": with_routed_experts(_LLAMA),
    "mixtral": with_routed_experts(_LLAMA),
}
WRAPPERS = ("gemma3", "gemma4", "mistral3", "qwen3_5", "qwen3_5_moe", "llama4")
"""Multimodal types. The text half has a type of its own, in `text_config`."""
