"""Adam in coordinates in which each matrix's inputs are white.

A block reads a few directions far more than the rest. Plain steps mostly move its output along those, which
all text shares. Whitened ones fit a passage's tokens in fewer steps, and each more apart from the others.
"""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from factpatch.models.lm.linear import Projection, product
from factpatch.models.lm.model import hooked
from factpatch.models.statistics.keys import add_upper_product, mirrored
from factpatch.models.statistics.whitening import inverse_root

_RIDGE = 0.5


@torch.no_grad()
def input_whiteners(block: nn.Module, run: Callable[[], object]) -> dict[Tensor, tuple[bool, Tensor]]:
    """For each trained weight that `run` gives inputs to: whether it is transposed, and their whitener."""
    moments: dict[Projection, Tensor] = {}

    def add(module: Projection, read: Tensor, _: Tensor) -> None:
        if module not in moments:
            moments[module] = torch.zeros(2 * [read.shape[1]], device=read.device)
        add_upper_product(moments[module], F.normalize(read.float()))

    trained = (each for each in block.modules() if isinstance(each, Projection) and each.weight.requires_grad)
    with hooked({module: partial(add, module) for module in trained}):
        run()
    found = {}
    for module in list(moments):
        moment = mirrored(moments.pop(module))
        moment.div_(moment.diagonal().mean().clamp(min=1e-12)).diagonal().add_(_RIDGE)
        found[module.weight] = module.transposed, inverse_root(moment)
    return found


class WhitenedAdam:
    """A tensor with no whitener takes Adam's plain steps."""

    def __init__(
        self, rates: Mapping[Tensor, float], whiteners: Mapping[Tensor, tuple[bool, Tensor]], decay: float
    ) -> None:
        self._rates, self._whiteners = rates, whiteners
        self._steps = {
            tensor: torch.zeros_like(tensor) if tensor in whiteners else tensor for tensor in rates
        }
        groups = [{"params": [step]} for step in self._steps.values()]
        self._adam = torch.optim.Adam(groups, betas=(0.9, decay), fused=True)

    @torch.no_grad()
    def step(self, share: float) -> None:
        """With this share of each rate. It uses the gradients up."""
        for group, rate in zip(self._adam.param_groups, self._rates.values(), strict=True):
            group["lr"] = share * rate
        for weight, (transposed, white) in self._whiteners.items():
            if (gradient := weight.grad) is not None:
                whitened = product(white.T, gradient.T) if transposed else product(gradient, white.T)
                self._steps[weight].zero_().grad, weight.grad = whitened, None
        self._adam.step()
        for weight, (transposed, white) in self._whiteners.items():
            if (step := self._steps[weight]).grad is not None:
                weight.add_(product(white, step.T) if transposed else product(step, white))
        self._adam.zero_grad()
