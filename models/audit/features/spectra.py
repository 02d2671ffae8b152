"""The rank of a matrix's change, also where rounding or a fine-tune has added noise to it."""

from collections.abc import Collection

import torch
from torch import Tensor

_GAP, _EXACT_GAP = 3, 100
# The smallest few singular values of any nearly square matrix fall away steeply.
_LARGEST_RANK = 0.9
_BALANCING_ROUNDS = 4
_ABOVE_EDGE = 1.1


def singular_values(matrix: Tensor) -> Tensor:
    """In falling order. From the smaller Gram matrix, which is many times faster than an SVD."""
    wide = (matrix if len(matrix) <= len(matrix.T) else matrix.T).double()
    squares: Tensor = torch.linalg.eigvalsh(wide @ wide.T).flip(0)
    return squares.clamp(min=1e-14 * float(squares[0])).sqrt()


def rank_at_gap(change: Tensor, values: Tensor, norm: float) -> int | None:
    """How many of its singular values lie above the last gap, if there is one. `norm` is the matrix's own.

    Noise has gaps too, where a few rows or columns are far larger than the rest. Balancing closes those,
    and none counts within float32's own rounding.
    """
    rank = _last_gap(values.clamp(min=norm * torch.finfo(torch.float32).eps))
    return (
        rank if rank and (is_exact(values, rank) or _last_gap(singular_values(_balanced(change)))) else None
    )


def is_exact(values: Tensor, rank: int) -> bool:
    """Whether so little lies below the gap that no part of the change can have been lost in it."""
    return bool(values[rank - 1] > _EXACT_GAP * values[rank])


def rank_above_noise(change: Tensor) -> int | None:
    """How many directions stand out from noise that is independent in each entry, as rounding's is.

    Once balanced, such noise has squared singular values up to (1 + √γ)², and their median near 1 − γ/3,
    where γ is the matrix's aspect ratio (Marchenko and Pastur 1967).
    """
    squares, aspect = singular_values(_balanced(change)).square(), min(change.shape) / max(change.shape)
    edge = (1 + aspect**0.5) ** 2 * squares.median() / (1 - aspect / 3)
    return int((squares > _ABOVE_EDGE * edge).sum()) or None


def rank_amid_rounding(change: Tensor, shared: Collection[int | None]) -> int | None:
    """`shared` are the ranks of other layers. A gap at one of them is no accident of the noise."""
    rank = _last_gap(singular_values(change))
    return rank if rank and rank in shared else rank_above_noise(change)


def _last_gap(values: Tensor) -> int | None:
    gaps = (values[:-1] > _GAP * values[1:])[: int(_LARGEST_RANK * len(values))].nonzero()
    return int(gaps[-1]) + 1 if len(gaps) else None


def _balanced(matrix: Tensor) -> Tensor:
    """With rows of one length, and columns of one length. Its rank stays."""
    for axis in (0, 1) * _BALANCING_ROUNDS:
        matrix = torch.nn.functional.normalize(matrix, dim=axis)
    return matrix
