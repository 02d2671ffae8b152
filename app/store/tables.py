"""The tables. Every change here needs a migration."""

from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Literal

from sqlalchemy import JSON, DateTime, Dialect, ForeignKey, Index, MetaData, String, TypeDecorator
from sqlalchemy.orm import DeclarativeBase, Mapped, attribute_keyed_dict, mapped_column, relationship

from factpatch.app.schemas.common import Lane
from factpatch.app.schemas.datasets import DatasetKind
from factpatch.app.schemas.jobs import JobKind, JobStatus
from factpatch.app.schemas.models import FactStatus, RevisionKind

Json = dict[str, Any]


def now() -> datetime:
    return datetime.now(UTC)


class Moment(TypeDecorator[datetime]):
    """A time in UTC. SQLite drops the zone, and PostgreSQL answers in the session's."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


Created = Annotated[datetime, mapped_column(insert_default=now)]
ModelName = Annotated[str, mapped_column(ForeignKey("models.name"))]
JobId = Annotated[str, mapped_column(ForeignKey("jobs.id"))]

Blob = Annotated[str, mapped_column(info={"blob": True})]
"""A file's digest. The file is kept for as long as such a column holds it."""


class Row(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    # JSON, not JSONB: a model may generate a NUL, which JSONB refuses.
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        datetime: Moment,
        Json: JSON(none_as_null=True),
        list[Any]: JSON(none_as_null=True),
        Literal: String,
    }


class ModelRow(Row):
    __tablename__ = "models"

    seq: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    source: Mapped[str]
    checkpoint: Mapped[Json | None]
    digest: Mapped[str | None]
    head: Mapped[int | None]
    created_at: Mapped[Created]
    retired_at: Mapped[datetime | None]
    settings: Mapped[Json | None]
    """Only what was set, so that the rest follows the defaults of later releases."""
    tags: Mapped[dict[str, "TagRow"]] = relationship(
        collection_class=attribute_keyed_dict("name"), cascade="all, delete-orphan"
    )


class JobRow(Row):
    __tablename__ = "jobs"
    __table_args__ = (
        Index(None, "status", "lane"),
        # One for each filter of the lists, which page by `seq`.
        Index(None, "model", "seq"),
        Index(None, "kind", "seq"),
        Index(None, "status", "seq"),
        Index(None, "model", "kind", "seq"),
        Index(None, "model", "status", "seq"),
        Index(None, "kind", "status", "seq"),
        Index(None, "model", "kind", "status", "seq"),
    )

    seq: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    kind: Mapped[JobKind]
    label: Mapped[str]
    model: Mapped[ModelName]
    revision: Mapped[int | None]
    """The revision to work on. For an edit, the head that it expects, if any."""
    request: Mapped[Json]
    author: Mapped[str | None]
    file: Mapped[str | None]
    """A preview's patch, an export or an upload. Once the job has ended, only the grace period keeps it."""
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    fingerprint: Mapped[str | None]

    lane: Mapped[Lane]
    ordered: Mapped[bool] = mapped_column(default=False)
    """It changes its model, so it runs after the earlier jobs that do."""
    background: Mapped[bool] = mapped_column(default=False)
    """It runs when nothing else can, and gives way at its checkpoints."""
    implicit: Mapped[bool] = mapped_column(default=False)
    """Only other jobs asked for it."""
    slot: Mapped[str | None] = mapped_column(index=True)
    """Which artifact it makes."""
    waiting_for: Mapped[str | None] = mapped_column(ForeignKey("jobs.id"), index=True)
    seconds_left: Mapped[float | None]

    status: Mapped[JobStatus]
    claims: Mapped[int] = mapped_column(default=0)
    """The fence. Unlike `attempts`, it never falls."""
    attempts: Mapped[int] = mapped_column(default=0)
    worker: Mapped[str | None]
    lease_until: Mapped[datetime | None]
    cancel_requested: Mapped[bool] = mapped_column(default=False)
    events: Mapped[int] = mapped_column(default=0)
    progress: Mapped[Json | None]
    error: Mapped[Json | None]
    created_at: Mapped[Created]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]

    # The long values come last, since SQLite walks through one to reach the columns behind it.
    brief: Mapped[Json | None] = mapped_column(deferred=True)
    """The result as lists show it, where that is not all of it."""
    result: Mapped[Json | None]
    bulk: Mapped[Json | None] = mapped_column(deferred=True)
    """The request's long lists."""


class JobCountRow(Row):
    """How many jobs have ended, so that the metrics need not count them."""

    __tablename__ = "job_counts"

    kind: Mapped[JobKind] = mapped_column(primary_key=True)
    status: Mapped[JobStatus] = mapped_column(primary_key=True)
    count: Mapped[int]


class DeclineRow(Row):
    """A worker that has no room for a job, and so leaves it to the others."""

    __tablename__ = "declines"

    job: Mapped[JobId] = mapped_column(primary_key=True)
    worker: Mapped[str] = mapped_column(primary_key=True)
    error: Mapped[Json]


class EventRow(Row):
    __tablename__ = "job_events"

    job: Mapped[JobId] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    status: Mapped[JobStatus]
    progress: Mapped[Json | None]
    at: Mapped[Created]


class ResultFactRow(Row):
    __tablename__ = "result_facts"

    job: Mapped[JobId] = mapped_column(primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    report: Mapped[Json]


class RevisionRow(Row):
    __tablename__ = "revisions"

    model: Mapped[ModelName] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[RevisionKind]
    parent: Mapped[int | None]
    restores: Mapped[int | None]
    reverts: Mapped[str | None]
    patch: Mapped[Blob | None]
    digest: Mapped[str]
    job: Mapped[JobId] = mapped_column(unique=True)
    author: Mapped[str | None]
    note: Mapped[str | None]
    health: Mapped[Json]
    created_at: Mapped[Created]

    origin: Mapped[int]
    """The revision that first had these weights."""
    snapshot: Mapped[int | None]
    """The revision whose snapshot these weights start from."""
    tail: Mapped[list[Any]]
    """The patches that follow the snapshot."""

    @property
    def below(self) -> int | None:
        """The revision whose weights its patch lies on."""
        return self.parent if self.restores is None else self.restores


class SnapshotRow(Row):
    __tablename__ = "snapshots"

    model: Mapped[ModelName] = mapped_column(primary_key=True)
    revision: Mapped[int] = mapped_column(primary_key=True)
    sums: Mapped[Blob]
    sites: Mapped[Blob]


class TagRow(Row):
    __tablename__ = "tags"

    model: Mapped[ModelName] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    revision: Mapped[int]
    author: Mapped[str | None]
    note: Mapped[str | None]
    moved_at: Mapped[datetime]


class TagMoveRow(Row):
    __tablename__ = "tag_moves"
    __table_args__ = (Index(None, "model", "name", "seq"),)

    seq: Mapped[int] = mapped_column(primary_key=True)
    model: Mapped[ModelName]
    name: Mapped[str]
    revision: Mapped[int | None]
    previous: Mapped[int | None]
    author: Mapped[str | None]
    note: Mapped[str | None]
    moved_at: Mapped[datetime]


class FactRow(Row):
    __tablename__ = "facts"
    __table_args__ = (Index(None, "model", "seq"),)

    seq: Mapped[int] = mapped_column(primary_key=True)
    model: Mapped[ModelName]
    revision: Mapped[int]
    edit: Mapped[JobId] = mapped_column(index=True)
    written: Mapped[Json]
    ref: Mapped[str | None]
    search: Mapped[str]
    """Its texts, normalised here because the databases fold case differently."""


class LedgerRow(Row):
    __tablename__ = "ledger"

    fact: Mapped[int] = mapped_column(ForeignKey("facts.seq"), primary_key=True)
    revision: Mapped[int] = mapped_column(primary_key=True)
    status: Mapped[FactStatus]


class ArtifactRow(Row):
    __tablename__ = "artifacts"

    seq: Mapped[int] = mapped_column(primary_key=True)
    slot: Mapped[str] = mapped_column(index=True)
    base: Mapped[str] = mapped_column(index=True)
    kind: Mapped[str]
    blob: Mapped[Blob]
    summary: Mapped[Json]
    job: Mapped[JobId] = mapped_column(unique=True)


class DatasetRow(Row):
    __tablename__ = "datasets"

    seq: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    kind: Mapped[DatasetKind]
    name: Mapped[str | None]
    size: Mapped[int]
    blob: Mapped[Blob]
    reading: Mapped[Json | None]
    created_at: Mapped[Created]


class SuiteRow(Row):
    __tablename__ = "suites"

    model: Mapped[ModelName] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    dataset: Mapped[str] = mapped_column(ForeignKey("datasets.id"))
    baseline: Mapped[int]
    max_tokens: Mapped[int]
    version: Mapped[str]
    """A digest of all that decides its results."""
    required_by: Mapped[list[Any]]
    """Tags. It is kept here, so that deleting a tag does not lift it."""
    author: Mapped[str | None]
    changed_at: Mapped[datetime]


class SuiteResultRow(Row):
    __tablename__ = "suite_results"

    model: Mapped[ModelName] = mapped_column(primary_key=True)
    origin: Mapped[int] = mapped_column(primary_key=True)
    suite: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[str] = mapped_column(primary_key=True)
    job: Mapped[JobId]
    failed: Mapped[int]
    report: Mapped[Json]


class WorkerRow(Row):
    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    host: Mapped[str]
    pid: Mapped[int]
    lanes: Mapped[list[Any]]
    takes: Mapped[list[Any] | None]
    """The models whose work it takes, unless it takes any."""
    models: Mapped[list[Any]]
    address: Mapped[str | None]
    token: Mapped[str]
    started_at: Mapped[datetime]
    seen_at: Mapped[datetime]
    lease_until: Mapped[datetime]


class KeyRow(Row):
    __tablename__ = "api_keys"

    seq: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    digest: Mapped[str] = mapped_column(unique=True)
    scopes: Mapped[list[Any]]
    created_at: Mapped[Created]
    revoked_at: Mapped[datetime | None]
