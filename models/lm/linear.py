"""Matrix products, which are nearly all of the cost, on the fastest kernel that the machine has."""

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.pytorch_utils import Conv1D

reduced_precision = ContextVar("reduced_precision", default=False)


def is_matrix(module: nn.Module) -> bool:
    """Some routers are an `nn.Linear` with a forward of their own."""
    return type(module).forward in (nn.Linear.forward, Conv1D.forward)


class Gain(NamedTuple):
    """What W's output is multiplied by before a block adds it."""

    scale: float = 1
    gate: "Projection | None" = None
    """Its sigmoid is a further factor for each token."""
    beside: "Projection | None" = None
    """A matrix that reads what the gate reads, and runs before W."""


def _onednn(x: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise.default(x.contiguous(), packed, bias, "none", [], "")
    return product


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, projection: "Projection") -> Tensor:
        ctx.projection = projection
        return _onednn(x, projection.operand("forward"), projection.bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _onednn(gradient, ctx.projection.operand("backward"), None), None


class Projection(nn.Module):
    """Stands in for `nn.Linear` and GPT-2's `Conv1D`, on the same parameters.

    With `copies`, it keeps the weight in oneDNN's layout (on AMD processors up to twice as fast as
    the default kernel), and in bfloat16 for use under `reduced_precision`.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, *, transposed: bool, copies: bool) -> None:
        super().__init__()
        self.weight, self.bias = weight, bias
        self.transposed = transposed
        self.copies = copies
        self.feeds_softmax = False
        self.gain: Gain | None = None
        self._operands: dict[str, Tensor] = {}

    @property
    def matrix(self) -> Tensor:
        """The weight as [out, in]."""
        return self.weight.T if self.transposed else self.weight

    def forget(self) -> None:
        """Call before the weight changes."""
        self._operands = {}

    def operand(self, kind: str) -> Tensor:
        if kind not in self._operands:
            matrix = self.matrix.T if kind == "backward" else self.matrix
            if kind != "bfloat16":
                self._operands[kind] = torch.ops.mkldnn._reorder_linear_weight(matrix.contiguous(), 256)
            else:
                # GPT-2's logits lie near -100, where bfloat16 steps by 0.5. A softmax ignores the shift.
                centred = matrix - matrix.mean(0) if self.feeds_softmax else matrix
                self._operands[kind] = centred.bfloat16().contiguous()
        return self._operands[kind]

    def forward(self, x: Tensor) -> Tensor:
        if not self.copies or self.weight.requires_grad or x.numel() == 0:
            return F.linear(x, self.matrix, self.bias)
        if reduced_precision.get():
            product = F.linear(x.bfloat16(), self.operand("bfloat16")).float()
            return product if self.bias is None else product + self.bias
        if not x.requires_grad:
            return _onednn(x, self.operand("forward"), self.bias)
        return cast(Tensor, _PackedProduct.apply(x, self))  # type: ignore[no-untyped-call]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_operands": {}, "gain": None}


class _Read(Exception):
    """Ends a pass early."""


def input_of(projection: Projection, run: Callable[[], object]) -> Tensor:
    """[tokens, width], in float32. The run stops there."""
    read = list[Tensor]()

    def stop(_: object, inputs: tuple[Tensor]) -> None:
        read.append(inputs[0].flatten(0, -2).float())
        raise _Read

    with projection.register_forward_pre_hook(stop), suppress(_Read):
        run()
    return read[0]
