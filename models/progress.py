"""How long work reports where it is, and is told to stop."""

from typing import Protocol


class Progress(Protocol):
    """Called between steps. It may raise to stop the work; the weights are then put back."""

    def __call__(self, stage: str, done: int, total: int, **metrics: float) -> None: ...


class NestedStage(str):
    """A stage's name, with the progress of its present step. A callback may take it for plain text."""

    substep: tuple[str, int, int]


def silent(stage: str, done: int, total: int, **metrics: float) -> None:
    """The progress of work that nobody watches."""


def within(progress: Progress, step: int, steps: int, name: str | None = None) -> Progress:
    """The progress of one step of a larger work, whose counts it reports before its own."""

    def report(stage: str, done: int, total: int, **metrics: float) -> None:
        outer = NestedStage(name or stage)
        outer.substep = stage, done, total
        progress(outer, step, steps)

    return report
