from datetime import datetime
from typing import Generic, Literal, TypeVar

from pydantic import Field, JsonValue

from factpatch.app.schemas.common import GenericView, Lane, ProblemDetails, View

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
    "build",
    "hypernetwork",
    "detector",
]
JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
ACTIVE: tuple[JobStatus, ...] = ("queued", "running")
Result = TypeVar("Result")


class Step(View):
    """How far the work has come."""

    stage: str
    done: int
    total: int
    metrics: dict[str, float] = Field(default_factory=dict)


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
    request: dict[str, JsonValue] = Field(description="What was asked, without the facts.")
    result: Result | None
    error: ProblemDetails | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def active(self) -> bool:
        return self.status in ACTIVE


AnyJob = Job[dict[str, JsonValue]]


class JobEvent(View):
    number: int
    status: JobStatus
    progress: Step | None
    """Null where the event is a change of status."""
    at: datetime
