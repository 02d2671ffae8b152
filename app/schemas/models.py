from datetime import datetime
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, JsonValue

from factpatch.app.schemas.common import Name, ProblemDetails, RevisionNumber, View
from factpatch.models.specs.base import Phrase, Spec, Text
from factpatch.models.specs.checkpoints import CheckpointInfo
from factpatch.models.specs.facts import WrittenFact

ModelStatus = Literal["registering", "ready", "failed", "retired"]
RevisionKind = Literal["base", "edit", "rollback"]
FactStatus = Literal["active", "missed", "superseded", "reverted", "lost"]


class Registration(Spec):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"name": "gpt2", "source": "openai-community/gpt2"}]}
    )

    name: Name
    source: Annotated[Phrase, Field(max_length=1024)]
    """A Hugging Face repository, or a folder under the model roots."""


class Model(View):
    name: str
    source: str
    status: ModelStatus
    head: int | None
    """The newest revision. Null until the registration succeeds."""
    checkpoint: CheckpointInfo | None
    calibration: dict[str, JsonValue] | None
    """The layers and scales that were chosen for a model with no preset, and their scores."""
    job: str
    """The job that registers it."""
    error: ProblemDetails | None
    created_at: datetime


class Revision(View):
    number: int
    kind: RevisionKind
    parent: int | None
    restores: int | None
    """The revision that a rollback returned to."""
    digest: str
    patch: str | None
    """The patch's SHA-256."""
    job: str
    note: str | None
    created_at: datetime


class LedgerEntry(WrittenFact):
    status: FactStatus
    edit: str
    ref: str | None
    revision: int
    """The revision that wrote it."""
    since: int
    """The revision that gave it this status."""


class Rollback(Spec):
    model_config = ConfigDict(json_schema_extra={"examples": [{"to": 0}]})

    to: RevisionNumber
    note: Text | None = None


class RollbackResult(View):
    revision: int
    """The new head."""
    restores: int
    interrupted: list[str]
    """The edits that were queued or running, and failed with a conflict."""
