"""Two ways to descend a loss in δ while δ stays small: the papers' Adam, and steps along G⁻¹∇."""

from collections.abc import Callable
from typing import Literal, Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from factpatch.models.specs.base import Spec

# The ball starts at this share of the clamp and grows with each step, so an easy fact stops early and small.
_FIRST_RADIUS, _GROWTH = 0.4, 0.08
_STEP, _SHRINKING, _MOMENTUM = 0.6, 0.88, 0.5


class DescentSettings(Spec):
    steps: int
    learning_rate: float | None = None
    """Adam's rate. With none, it is set so that the first step's length is `stride` times ‖h₀‖."""
    stride: float = 0.25
    clamp: float
    stop_loss: float
    descent: Literal["adam", "natural"] = "adam"


class Problem(Protocol):
    """Several independent goals, each with a few δ."""

    norms: Tensor
    """[deltas]: the ‖h₀‖ against which each δ is measured."""
    owners: Tensor
    """[deltas]: each δ's goal, in rising order."""
    width: int

    def __call__(self, deltas: Tensor) -> tuple[Tensor, Tensor]:
        """For each δ the loss by which it stops, and for each goal the loss that it descends."""

    def advance(self, short: set[int]) -> set[int]:
        """Prepare the next step, given the goals that fell short in this one. Returns those that stay."""


@torch.enable_grad()
def descend(
    problem: Problem, settings: DescentSettings, basis: Tensor | None, tick: Callable[[int], None]
) -> Tensor:
    """A δ rests while its labels are likely enough, and a goal leaves once all its δ do.

    With a `basis` T, δ = T·u and u takes steps of a set length along its gradient, inside a ball that grows.
    A δ thus stops at about the least ‖u‖ that will do. Without one, this is projected Adam.
    """
    norms = problem.norms[:, None]
    u = norms.new_zeros(len(norms), problem.width).requires_grad_()
    # Adam moves each coordinate by about its rate, so δ is searched in units of that rate.
    rate = settings.learning_rate or settings.stride * norms / problem.width**0.5
    adam, velocity = torch.optim.Adam([u], 1.0), torch.zeros_like(u)

    def deltas() -> Tensor:
        return u * rate if basis is None else u @ basis.T

    def move(step: int, loss: Tensor, going: Tensor) -> None:
        previous = u.detach().clone()
        radius = settings.clamp * norms
        if basis is None:
            radius = radius / rate
            (u.grad,) = torch.autograd.grad(loss, u)
            adam.step()
        else:
            radius = radius * min(1, _FIRST_RADIUS + _GROWTH * step)
            velocity.mul_(_MOMENTUM).add_(F.normalize(torch.autograd.grad(loss, u)[0]))
            u.data -= _STEP * max(0.2, _SHRINKING**step) * radius * F.normalize(velocity)
        with torch.no_grad():
            u.mul_((radius / u.norm(dim=1, keepdim=True)).clamp(max=1))
            u.copy_(u.where(going[:, None], previous))

    total = int(problem.owners[-1]) + 1
    active = set(range(total))
    for step in range(settings.steps):
        # Goals descend together, so none may be done until late.
        tick(max(total - len(active), total * step // settings.steps))
        nll, loss = problem(deltas())
        going = nll > settings.stop_loss
        if short := set(problem.owners[going].tolist()):
            move(step, loss.sum(), going)
        if step + 1 == settings.steps or not (active := problem.advance(short)):
            break
    return deltas().detach()
