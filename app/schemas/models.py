from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, JsonValue

from factpatch.app.schemas.common import Fate, Name, Page, ProblemDetails, Version, View
from factpatch.app.schemas.tags import Tag
from factpatch.models.specs.audits import DETECTOR_NEEDS
from factpatch.models.specs.base import Phrase, Spec, Text
from factpatch.models.specs.checkpoints import CheckpointInfo, Fit, ForwardPass
from factpatch.models.specs.edits import Checks
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.fates import FactStatus as FactStatus
from factpatch.models.specs.options import EDITOR_NAMES

ModelStatus = Literal["registering", "ready", "failed", "retired"]
RevisionKind = Literal["base", "edit", "rollback", "revert", "import"]
ChangeKind = Literal["added", "changed", "removed"]


class Registration(Spec):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"name": "gpt2", "source": "openai-community/gpt2"}]}
    )

    name: Name
    source: Annotated[Phrase, Field(max_length=1024)]
    """A Hugging Face repository, or a folder under the model roots."""


class ModelSettings(Spec):
    model_config = ConfigDict(json_schema_extra={"examples": [{"checks": {"held": 1}}]})

    checks: Checks = Checks()
    """Each applies to the model's edits that do not set it themselves."""


class Support(View):
    forward: ForwardPass
    """`plain` leaves attention to transformers. It is slower, and taken where `packed` would be wrong."""
    editors: list[str]
    refused: dict[str, str]
    """The other editors, each with the reason."""
    detectors: list[str]

    @classmethod
    def of(cls, fit: Fit) -> Self:
        editors = [name for name in EDITOR_NAMES if name not in fit.refused]
        return cls(forward=fit.forward, editors=editors, refused=fit.refused, detectors=list(DETECTOR_NEEDS))


class Model(View):
    name: str
    source: str
    status: ModelStatus
    head: int | None
    """The newest revision. Null until the registration succeeds."""
    tags: dict[str, int]
    checkpoint: CheckpointInfo | None
    support: Support | None = None
    """How it is run, and what can work on it. Null until the registration succeeds."""
    calibration: dict[str, JsonValue] | None
    """The layers and scales that were chosen for a model with no preset, and their scores."""
    settings: ModelSettings = ModelSettings()
    job: str
    """The job that registers it."""
    error: ProblemDetails | None
    created_at: datetime


class RevisionHealth(View):
    base_perplexity: float | None
    """Perplexity on the gate text, as a multiple of revision 0's."""
    retained: float | None
    """The share of a sample of the earlier facts that still held. Null where there were none."""
    facts: dict[FactStatus, int]
    """The ledger's counts."""


class Revision(View):
    number: int
    kind: RevisionKind
    parent: int | None
    restores: int | None
    """The revision that a rollback returned to, or on which a revert's or an import's patch lies."""
    reverts: str | None
    """The edit that a revert took out."""
    digest: str
    patch: str | None
    """The patch's SHA-256."""
    job: str
    author: str | None
    """The name of the API key that made it."""
    note: str | None
    health: RevisionHealth
    tags: list[str]
    suites: dict[str, bool] = Field(default_factory=dict)
    """Whether it passes each of the model's test suites that has been run on its weights."""
    fate: Fate | None = None
    """Null unless its edit or import is undone at the head."""
    created_at: datetime


class LedgerEntry(WrittenFact):
    status: FactStatus
    edit: str
    ref: str | None
    revision: int
    """The revision that wrote it."""
    since: int
    """The revision that gave it this status."""


class FactChange(View):
    change: ChangeKind
    old: LedgerEntry | None
    """With the status that it has at the new revision, if it has one there."""
    new: LedgerEntry | None


class Diff(Page[FactChange]):
    old: int
    new: int
    counts: dict[ChangeKind, int]


class Rollback(Spec):
    model_config = ConfigDict(json_schema_extra={"examples": [{"to": 0}]})

    to: Version
    """A revision's number, or a tag."""
    note: Text | None = None


class RollbackResult(View):
    revision: int
    """The new head."""
    restores: int
    interrupted: list[str]
    """The edits that were queued or running, and failed with a conflict."""
    tags_left_behind: list[Tag]
    """Tags that still serve what was undone. A rollback moves none."""
