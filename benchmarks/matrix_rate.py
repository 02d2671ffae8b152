"""How fast this machine multiplies matrices, and how many such operations some work takes."""

import math
import time
from collections.abc import Callable, Sequence

import torch
from torch.utils.flop_counter import FlopCounterMode

from factpatch.models.lm.model import LanguageModel

_TOKENS, _REPEATS = 1024, 20


@torch.no_grad()
def matrix_rate(lm: LanguageModel) -> float:
    """Operations a second, at best, on one of the model's matrices, in the precision of its searches."""
    matrix, times = lm.up(0), []
    x = torch.randn(_TOKENS, lm.width, device=lm.device, dtype=lm.dtype)
    for _ in range(_REPEATS):
        began = time.perf_counter()
        with lm.reduced_precision():
            float(matrix(x)[0, 0])
        times.append(time.perf_counter() - began)
    return 2 * _TOKENS * matrix.weight.numel() / min(times)


def operations(work: Callable[[], object]) -> int:
    def of_onednn(x: Sequence[int], *_: object, out_shape: Sequence[int], **__: object) -> int:
        return 2 * math.prod(x) * out_shape[-1]

    with FlopCounterMode(
        display=False, custom_mapping={torch.ops.mkldnn._linear_pointwise: of_onednn}
    ) as counter:
        work()
    return counter.get_total_flops()
