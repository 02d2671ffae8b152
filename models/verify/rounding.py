"""A model's weights as a server would hold them, with fewer bits."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from factpatch.models.lm.devices import DTYPES
from factpatch.models.lm.model import LanguageModel
from factpatch.models.specs.edits import Rounding

_BLOCK = 32


def rounded_values(lm: LanguageModel, rounding: Rounding) -> Iterator[tuple[str, Tensor]]:
    """For `Weights.replaced`: all the weights that are loaded, the edited ones too."""
    for name, weight in lm.parameters.items():
        if rounding in DTYPES:
            # What stays the same needs no copy, and in a base of that type only the edits change.
            if not torch.equal(coarse := weight.to(DTYPES[rounding]).to(weight), weight):
                yield name, coarse
        elif weight.dim() == 2:
            # Quantisers give the embeddings and the head more bits, and leave norms and biases alone.
            inner = lm.projections.get(name) if weight is not lm.head.weight else None
            bits = 4 if inner and rounding == "4bit" else 8
            yield name, on_grid(weight.T, bits).T if inner and inner.transposed else on_grid(weight, bits)


def on_grid(matrix: Tensor, bits: int) -> Tensor:
    """[out, in], as llama.cpp's Q8_0 and Q4_0 round it: each 32 weights of a row share a scale."""
    rows, width = matrix.shape
    blocks = pad(matrix.float(), (0, -width % _BLOCK)).reshape(rows, -1, _BLOCK)
    peaks = blocks.gather(2, blocks.abs().argmax(2, keepdim=True))
    least, most = (-8, 7) if bits == 4 else (-127, 127)
    steps = peaks / least
    levels = torch.nan_to_num(blocks / steps).round().clamp(least, most)
    return (levels * steps).reshape(rows, -1)[:, :width]
