"""Attention over tokens that are packed into one row, plugged into transformers' own blocks."""

from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AttentionInterface

IMPLEMENTATION = "factpatch"
# Where heads share their keys, plain products beat the fused kernel below this many scores a head.
_FUSED_FROM = 256 * 256
# Masks and scores grow with the square of a row, so queries go in parts of this many scores a head.
_MOST_SCORES = 2**24


class Layout(Protocol):
    """Says which packed tokens see which."""

    query_positions: Tensor  # [rows, queries]
    slots: Tensor  # [tokens]: where each token is among rows × queries
    from_start: bool  # whether each row has a query for every key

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
    # A block in training is in float32, and the keys that it shares with another are not.
    k, v = k.to(q.dtype), v.to(q.dtype)
    groups, keys = k.shape[1:3]
    fused = softcap is None and _fused_is_faster(q, k)
    if fused and groups < q.shape[1]:
        # On CUDA, grouped heads with a mask would fall to the kernel that holds every score.
        k, v = (x.repeat_interleave(q.shape[1] // groups, 1) for x in (k, v))
    mix = partial(
        _mix, k=k, v=v, scaling=scaling, sliding_window=sliding_window, softcap=softcap, fused=fused
    )
    step = max(1, _MOST_SCORES // (k.shape[0] * keys))
    if fused and layout.from_start and keys <= (sliding_window or keys):
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=scaling)
    elif q.shape[2] <= step:
        mixed = mix(q, layout.query_positions)
    else:
        mixed = torch.cat(list(map(mix, q.split(step, 2), layout.query_positions.split(step, 1))), 2)
    return mixed.transpose(1, 2).flatten(0, 1).index_select(0, layout.slots)[None], None


def _fused_is_faster(q: Tensor, k: Tensor) -> bool:
    # On a CPU, it takes twice as long for a single query.
    if q.is_cpu and q.shape[2] == 1:
        return False
    return k.shape[1] == q.shape[1] or q.shape[2] * k.shape[2] > _FUSED_FROM


def _mix(
    q: Tensor,
    positions: Tensor,
    k: Tensor,
    v: Tensor,
    scaling: float,
    sliding_window: int | None,
    softcap: float | None,
    *,
    fused: bool,
) -> Tensor:
    """From [rows, heads, length, size] each, and the queries' positions, [rows, queries]."""
    rows, heads, queries, size = q.shape
    groups, keys = k.shape[1], k.shape[2]
    asking, read = positions[:, None, :, None], torch.arange(keys, device=q.device)
    visible = read <= asking
    if sliding_window:
        visible &= read > asking - sliding_window
    if fused:
        return F.scaled_dot_product_attention(q, k, v, visible, scale=scaling)
    scores = (q * scaling).reshape(rows, groups, -1, size) @ k.transpose(2, 3)
    scores = scores.view(rows, heads, queries, keys).float()
    if softcap is not None:
        scores = torch.tanh(scores / softcap) * softcap
    weights = scores.masked_fill(~visible, -torch.inf).softmax(-1).to(v.dtype)
    return (weights.view(rows, groups, -1, keys) @ v).view(rows, heads, queries, size)


def register() -> None:
    AttentionInterface.register(IMPLEMENTATION, _attend)
