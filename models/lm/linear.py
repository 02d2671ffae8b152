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
# oneDNN first compiles for each shape, which fewer multiplications do not repay.
_WORTH_COMPILING = 2**25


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
    output: Tensor = torch.ops.mkldnn._linear_pointwise.default(x.contiguous(), packed, bias, "none", [], "")
    return output


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, projection: "Projection") -> Tensor:
        ctx.projection = projection
        return _onednn(x, projection.operand("forward"), projection.bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _onednn(gradient, ctx.projection.operand("backward"), None), None


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Tensor) -> Tensor:
        ctx.save_for_backward(x, matrix)
        # With any other strides, oneDNN is forty times slower.
        return _onednn(x, matrix if matrix.T.is_contiguous() else matrix.contiguous(), None)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (x, matrix), (for_x, for_matrix) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            product(gradient, matrix.T) if for_x else None,
            product(gradient.flatten(0, -2).T, x.flatten(0, -2).T) if for_matrix else None,
        )


def product(x: Tensor, matrix: Tensor) -> Tensor:
    """`x @ matrix.T`, for a matrix that is used too seldom to be kept in another layout."""
    if not (x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available()):
        return F.linear(x, matrix)
    if reduced_precision.get():
        return F.linear(x.bfloat16(), matrix.bfloat16()).float()
    if x.numel() * len(matrix) < _WORTH_COMPILING:
        return F.linear(x, matrix)
    return cast(Tensor, _Product.apply(x, matrix))  # type: ignore[no-untyped-call]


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
        if not self.copies or x.numel() == 0:
            return F.linear(x, self.matrix, self.bias)
        if self.weight.requires_grad:
            return self._biased(product(x, self.matrix))
        if reduced_precision.get():
            return self._biased(F.linear(x.bfloat16(), self.operand("bfloat16")).float())
        if not x.requires_grad:
            return _onednn(x, self.operand("forward"), self.bias)
        return cast(Tensor, _PackedProduct.apply(x, self))  # type: ignore[no-untyped-call]

    def _biased(self, output: Tensor) -> Tensor:
        return output if self.bias is None else output + self.bias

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
