"""From a model to its architecture: by its type's row, or else by the names of its modules."""

from collections.abc import Container, Iterable
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

from torch import nn
from transformers import PreTrainedModel
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.pytorch_utils import Conv1D

from factpatch.models.lm.architectures import (
    ARCHITECTURES,
    WRAPPERS,
    Architecture,
    with_expert_gate,
    with_routed_experts,
    with_shared_expert,
)
from factpatch.models.lm.linear import is_matrix
from factpatch.models.specs.base import Refusal

_REFUSED = {"gpt_oss": "Its attention has sinks, its weights come quantised, and it has its own chat form."}
_WRAPPED = ("model.language_model.", "language_model.model.")
_CLOSING = ("norm", "ln_f", "norm_f", "final_layernorm", "final_layer_norm", "final_norm")
_ATTENTION = ("self_attn", "attn", "attention", "self_attention")
_OUTPUT = ("o_proj", "out_proj", "dense", "c_proj")
_MLP = ("mlp.", "feed_forward.", "ffn.", "")
_UP = ("up_proj", "gate_up_proj", "c_fc", "fc1", "fc_in", "dense_h_to_4h", "w3")
_DOWN = ("down_proj", "c_proj", "fc2", "fc_out", "dense_4h_to_h", "w2")


class Shape(NamedTuple):
    type: str
    depth: int
    width: int
    key_width: int
    vocabulary: int

    def __str__(self) -> str:
        return "{} ({} layers, width {}, MLP width {}, {} tokens)".format(*self)


class Outline(NamedTuple):
    architecture: Architecture
    shape: Shape
    block: nn.Module
    """The first."""


def unsupported(message: str) -> NoReturn:
    raise Refusal("unsupported-architecture", message, field="source")


def screen_config(config: dict[str, Any]) -> None:
    """Refuses what the config's own words rule out."""
    declared, text = str(config.get("model_type")), config.get("text_config")
    text = text if isinstance(text, dict) else config
    if declared in _REFUSED:
        unsupported(f"The model's type is {declared!r}. {_REFUSED[declared]}")
    if declared not in WRAPPERS and declared not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        unsupported(
            f"The model's type is {config.get('model_type')!r}, which is no causal language model of "
            f"transformers. Supported types: {', '.join([*ARCHITECTURES, *WRAPPERS])}."
        )
    if config.get("quantization_config") or text.get("quantization_config"):
        raise Refusal(
            "quantised-checkpoint",
            "The checkpoint is quantised, and an edit would be rounded away. "
            "Edit the full-precision checkpoint, and quantise afterwards.",
            field="source",
        )
    # Gemma 4 looks both ways within a picture only.
    both_ways = text.get("use_bidirectional_attention") not in (None, False, "vision")
    if both_ways or text.get("add_cross_attention") or text.get("is_encoder_decoder"):
        unsupported(f"This {declared} model is not a plain causal one.")


def outline_of(model: PreTrainedModel) -> Outline:
    """The weights are not read, so they may be on the meta device."""
    parts, declared = _architecture_of(model), model.config.get_text_config().model_type
    blocks: Any = model.get_submodule(parts.blocks)
    head: Any = model.get_output_embeddings()
    if head is None or not is_matrix(head):
        unsupported(f"This {declared} model has no plain matrix that gives its logits.")
    first = dict(blocks[0].named_modules())
    down = first.get(parts.down) or first[parts.down.replace(*parts.dense or ("", ""))]
    width, key_width = down.weight.T.shape if isinstance(down, Conv1D) else down.weight.shape
    return Outline(parts, Shape(declared, len(blocks), width, key_width, len(head.weight)), blocks[0])


def _architecture_of(model: PreTrainedModel) -> Architecture:
    screen_config(model.config.to_dict())
    config, modules = model.config.get_text_config(), dict(model.named_modules())
    if (row := ARCHITECTURES.get(config.model_type)) is None:
        return _by_names(config.model_type, modules)
    if root := _first(modules, (f"{prefix}layers" for prefix in _WRAPPED)):
        closing = (name.replace("model.", root.removesuffix("layers"), 1) for name in row.closing)
        row = replace(row, blocks=root, closing=tuple(closing))
    if row.other_mixer and not any(name.endswith(f".{row.other_mixer}") for name in modules):
        row = replace(row, packs=True)
    # OPT-350M alone normalises after each sublayer.
    return row if getattr(config, "do_layer_norm_before", True) else replace(row, normed=True)


def context_of(model: PreTrainedModel) -> int:
    """Models with no positions of their own declare none."""
    config = model.config.get_text_config()
    return getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", 2048)


def _by_names(declared: str, modules: dict[str, nn.Module]) -> Architecture:
    """Names do not say whether it is `normed` or `parallel`. `checking.examined` finds that out."""

    def found(part: str, name: str | None) -> str:
        return name or unsupported(
            f"The type {declared!r} has no row in factpatch, and {part} cannot be found by its structure."
        )

    lists = {name: each for name, each in modules.items() if isinstance(each, nn.ModuleList) and len(each)}
    sizes = {name: sum(p.numel() for p in each.parameters()) for name, each in lists.items()}
    path = found("its blocks", max(sizes, key=sizes.__getitem__, default=None))
    blocks = [{name: m for name, m in block.named_modules() if is_matrix(m)} for block in lists[path]]
    everywhere = set.intersection(*map(set, blocks))
    anywhere = {name: matrix for block in blocks for name, matrix in block.items()}
    output = _first(anywhere, (f"{attention}.{part}" for attention in _ATTENTION for part in _OUTPUT))
    attention, _, projection = found("its attention", output).partition(".")
    closing = _first(modules, (f"{path.rpartition('.')[0]}.{name}" for name in _CLOSING))
    up, down = (_first(everywhere, (mlp + part for mlp in _MLP for part in parts)) for parts in (_UP, _DOWN))
    fused = up if up and up.endswith("gate_up_proj") else None
    row = Architecture(
        path,
        (closing,) if closing else (),
        attention,
        up or "",
        down or "",
        ("q_proj", "k_proj", "v_proj"),
        projection,
        gate=fused or _first(everywhere, (mlp + part for mlp in _MLP for part in ("gate_proj", "w1"))),
        packs=False,
        known=False,
    )
    if not (up and down):
        row = _with_experts(row, blocks, modules)
        found("the MLP of every block", row.down)
    query, *rest = (anywhere.get(f"{attention}.{part}") for part in row.queries_keys_values)
    plain_heads = all(rest) and getattr(query, "out_features", 0) == anywhere[output or ""].weight.shape[1]
    reason = "Its heads' queries, keys and values cannot be told apart. Use the method memit."
    return row if plain_heads else row.refusing(reason, "precise")


def _with_experts(
    row: Architecture, blocks: list[dict[str, nn.Module]], modules: Iterable[str]
) -> Architecture:
    for expert in ("shared_experts", "shared_expert"):
        own = f"mlp.{expert}.down_proj"
        if all(own in block or "mlp.down_proj" in block for block in blocks):
            shared, gate = with_shared_expert(row, "mlp", expert), f"mlp.{expert}_gate"
            return with_expert_gate(shared, gate) if any(gate in block for block in blocks) else shared
    routed = with_routed_experts(row)
    has_experts = any(name.endswith(".experts") for name in modules)
    return routed if has_experts and all(routed.down in block for block in blocks) else replace(row, down="")


def _first(present: Container[str], names: Iterable[str]) -> str | None:
    return next((name for name in names if name in present), None)
