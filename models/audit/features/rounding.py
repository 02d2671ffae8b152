"""Whether a tensor is another one rounded, without knowing the grid.

Quantisers give each row, each column, or each run of 16, 32 or more weights a grid of its own. On any grid,
rounding keeps the weights' order. An edit, however small beside the grid, swaps some that lie close together.
"""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

Rounded = Literal["nearest", "in order"]
"""`in order`: some weights have moved further than to the nearest level, as when a quantiser clips them."""

_RUN = 16
_ROWS_AT_ONCE = 256
# In the smallest step between a run's levels. NF4's steps are uneven, and its error reaches 1.9 of them.
_LARGEST_ERROR = 2.5
# With four bits, what is below a fourteenth of the largest weight becomes zero.
_LARGEST_ZEROED = 1 / 6


def rounding_of(new: Tensor, old: Tensor) -> Rounded | None:
    casts = (
        (a.to(dtype), b) for a, b in ((old, new), (new, old)) for dtype in (torch.bfloat16, torch.float16)
    )
    if any(torch.equal(cast.float(), other.float()) for cast, other in casts):
        return "nearest"
    new, old = (tensor.float().reshape(-1, *tensor.shape[-1:] or [1]) for tensor in (new, old))
    if 2 * int((new != old).sum()) < new.numel():
        return None
    return _along_rows(new, old) or _along_rows(new.T, old.T)


def _along_rows(new: Tensor, old: Tensor) -> Rounded | None:
    near, merges, largest = True, False, new.abs().max()
    for rows in zip(new.split(_ROWS_AT_ONCE), old.split(_ROWS_AT_ONCE), strict=True):
        levels, weights = (_runs(each) for each in rows)
        # Equal weights may fall on either side of a midpoint, so among those the levels decide the order.
        levels, order = levels.sort()
        weights, order = weights.gather(2, order).sort(stable=True)
        levels = levels.gather(2, order)
        steps = levels.diff()
        if (steps < 0).any():
            return None
        merges |= bool(((steps == 0) & (weights.diff() > 0)).any())
        smallest = steps.where(steps > 0, torch.inf).amin(2, keepdim=True)
        peaks = levels.abs().amax((1, 2), keepdim=True)
        flat = _LARGEST_ZEROED * peaks.where(peaks > 0, largest)
        near &= bool(
            ((levels - weights).abs() <= (_LARGEST_ERROR * smallest).where(smallest.isfinite(), flat)).all()
        )
    # A tensor that was only scaled or shifted keeps its order too, but no two of its weights become one.
    return None if not merges else "nearest" if near else "in order"


def _runs(rows: Tensor) -> Tensor:
    """[rows, runs, _RUN]."""
    return F.pad(rows, (0, -rows.shape[1] % _RUN), mode="replicate").reshape(len(rows), -1, _RUN)
