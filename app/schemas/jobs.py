from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import Field

from factpatch.app.schemas.common import Fate, GenericView, Lane, ProblemDetails, View

JobKind = Literal[
    "register",
    "edit",
    "rollback",
    "revert",
    "import",
    "export",
    "audit",
    "scan",
    "evaluation",
    "test",
    "build",
    "hypernetwork",
    "detector",
]
JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
ACTIVE: tuple[JobStatus, ...] = ("queued", "running")
Result = TypeVar("Result")

ROWS_IN_LIST = 3
_ROWS = ("facts", "undone", "candidates", "tensors", "skipped", "missed")


def abridged(result: dict[str, Any]) -> dict[str, Any] | None:
    """The result as a list of jobs shows it, or None if that is the whole of it."""
    # An import's `missed` is a count.
    rows = {name: result[name] for name in _ROWS if isinstance(result.get(name), list)}
    cut = {name: each[:ROWS_IN_LIST] for name, each in rows.items() if len(each) > ROWS_IN_LIST}
    return result | cut if cut else None


class Substep(View):
    stage: str
    done: int
    total: int


class Step(View):
    """How far the work has come."""

    stage: str
    done: int
    total: int
    metrics: dict[str, float] = Field(default_factory=dict)
    substep: Substep | None = None
    """How far the present step has come, where it has steps of its own."""
    share: float | None = None
    """The part of the stage that is done, from 0 to 1, counting the substep."""
    seconds_left: float | None = None
    """An estimate for this stage, from its pace so far. Other stages may follow."""


class Job(GenericView, Generic[Result]):
    id: str
    kind: JobKind
    model: str
    author: str | None = Field(default=None, description="The name of the API key that asked for it.")
    lane: Lane
    status: JobStatus
    message: str = Field(description="The status in a sentence.")
    place: int | None = Field(description="The place in its lane's queue, from 1.")
    waiting_for: str | None = Field(description="The job that makes something that this one needs.")
    seconds_left: float | None = Field(
        description="The time budget that remains of this training, or of the one that it waits for."
    )
    attempts: int
    cancel_requested: bool
    progress: Step | None
    request: dict[str, Any] = Field(description="What was asked, without the facts.")
    result: Result | None = Field(
        description="In a list, its `facts`, `undone`, `candidates` and `tensors` hold only the first 3."
    )
    fate: Fate | None = Field(default=None, description="Null unless it was undone, or is a spent preview.")
    error: ProblemDetails | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def active(self) -> bool:
        return self.status in ACTIVE


# Validating each value as a `JsonValue` would be half the cost of a page of jobs.
AnyJob = Job[dict[str, Any]]


class JobEvent(View):
    number: int
    status: JobStatus
    progress: Step | None
    """Null where the event is a change of status."""
    at: datetime
