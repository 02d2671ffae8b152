"""Attention over tokens that are packed into one row, plugged into transformers' own blocks."""

from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AttentionInterface

IMPLEMENTATION = "factpatch"
# Where heads share their keys, plain products beat the fused kernel below this many scores a head.
_FUSED_FROM = 256 * 256


class Layout(Protocol):
    """Says which packed tokens see which."""

    query_positions: Tensor  # [rows, queries]
    slots: Tensor  # [tokens]: where each token is among rows × queries

    def rows(self, layer: int, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From [tokens, heads, size] to [rows, heads, length, size]. A key's index is its position."""


def _attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    layout: Layout,
    layer: int,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    q, k, v = layout.rows(layer, *(x[0].transpose(0, 1) for x in (query, key, value)))
    rows, heads, queries, size = q.shape
    groups, keys = k.shape[1], k.shape[2]
    distance = layout.query_positions[:, None, :, None] - torch.arange(keys, device=q.device)
    visible = distance >= 0
    if sliding_window:
        visible &= distance < sliding_window
    if (groups == heads or queries * keys > _FUSED_FROM) and softcap is None:
        mixed = F.scaled_dot_product_attention(q, k, v, visible, scale=scaling, enable_gqa=groups < heads)
    else:
        scores = (q * scaling).reshape(rows, groups, -1, size) @ k.transpose(2, 3)
        scores = scores.view(rows, heads, queries, keys).float()
        if softcap is not None:
            scores = torch.tanh(scores / softcap) * softcap
        weights = scores.masked_fill(~visible, -torch.inf).softmax(-1).to(v.dtype)
        mixed = (weights.view(rows, groups, -1, keys) @ v).view(rows, heads, queries, size)
    return mixed.transpose(1, 2).flatten(0, 1).index_select(0, layout.slots)[None], None


def register() -> None:
    AttentionInterface.register(IMPLEMENTATION, _attend)
