"""How far a job's stage has come, and how long the rest of it will take."""

from dataclasses import dataclass

from factpatch.app.schemas.jobs import Step, Substep
from factpatch.models.progress import NestedStage

# A stage's first moments say little of its pace.
_SECONDS_TO_MEASURE = 3


@dataclass
class _Run:
    """One pass through a stage. A retry begins another."""

    started_at: float
    first_share: float
    total: int
    done: int = 0
    share: float = 0


class Pace:
    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}

    def step(self, stage: str, done: int, total: int, metrics: dict[str, float], now: float) -> Step:
        run, share = self._runs.get(stage), _share(stage, done, total)
        if run is None or run.total != total or done < run.done:
            run = self._runs[stage] = _Run(now, share, total)
        # Each part of a step counts from 0 again, and a bar should not move back.
        run.done, run.share = done, max(run.share, share)
        elapsed, gained = now - run.started_at, run.share - run.first_share
        known = elapsed >= _SECONDS_TO_MEASURE and gained > 0 and run.share < 1
        return Step(
            stage=stage,
            done=done,
            total=total,
            metrics=metrics,
            substep=_innermost(stage),
            share=run.share,
            seconds_left=elapsed * (1 - run.share) / gained if known else None,
        )


def _share(stage: str, done: int, total: int) -> float:
    begun = _share(*stage.substep) if isinstance(stage, NestedStage) else 0
    return min(1, (done + begun) / total) if total else 0


def _innermost(stage: str) -> Substep | None:
    if not isinstance(stage, NestedStage):
        return None
    inner, done, total = stage.substep
    return _innermost(inner) or Substep(stage=inner, done=done, total=total)
