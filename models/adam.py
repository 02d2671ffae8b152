"""Adam, small enough to checkpoint as plain tensors. Importing torch's own takes seconds."""

from collections.abc import Sequence

import torch
from torch import Tensor


class Adam:
    def __init__(
        self, parameters: Sequence[Tensor], rate: float | Sequence[float], *, beta2: float = 0.999
    ) -> None:
        self.parameters = list(parameters)
        self.rates = [rate] * len(parameters) if isinstance(rate, int | float) else list(rate)
        self.means = [torch.zeros_like(p) for p in parameters]
        self.squares = [torch.zeros_like(p) for p in parameters]
        self.steps = 0
        self._beta2 = beta2

    def state(self) -> dict[str, Tensor]:
        """The moments themselves, not copies. With `steps`, they are all that a checkpoint needs."""
        means = {f"mean{index}": mean for index, mean in enumerate(self.means)}
        return means | {f"square{index}": square for index, square in enumerate(self.squares)}

    def step(self, loss: Tensor | None = None, *, scale: float = 1.0, clip: float | None = None) -> None:
        """Descend the loss, and the gradients already accumulated, at `scale` times the rates."""
        if loss is not None:
            loss.backward()
        self.steps += 1
        with torch.no_grad():
            gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
            if clip is not None:
                norm = torch.stack([gradient.norm() for gradient in gradients]).norm()
                gradients = [(gradient * (clip / norm).clamp(max=1)).nan_to_num(0) for gradient in gradients]
            moments = zip(self.parameters, gradients, self.means, self.squares, self.rates, strict=True)
            for parameter, gradient, mean, square, rate in moments:
                mean.lerp_(gradient, 0.1)
                square.mul_(self._beta2).addcmul_(gradient, gradient, value=1 - self._beta2)
                spread = (square / (1 - self._beta2**self.steps)).sqrt_().add_(1e-8)
                parameter.addcdiv_(mean, spread, value=-rate * scale / (1 - 0.9**self.steps))
                parameter.grad = None
