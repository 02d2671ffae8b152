"""The queue: which job is next, a worker's lease on it, and the ways in which a lease ends early."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import TypeVar

from sqlalchemy import ColumnElement, Select, exists, func, literal, select, tuple_, update
from sqlalchemy.orm import Session, aliased
from sqlalchemy.sql.dml import ReturningUpdate

from factpatch.app.errors import Problem
from factpatch.app.schemas.common import Lane
from factpatch.app.schemas.jobs import ACTIVE, JobKind
from factpatch.app.store import jobs
from factpatch.app.store.tables import DeclineRow, JobRow, Json, now
from factpatch.models.specs.base import Spec

MOST_ATTEMPTS = 3
Shape = TypeVar("Shape", bound=Spec)

_earlier = aliased(JobRow)
_behind_another = exists().where(
    _earlier.model == JobRow.model, _earlier.seq < JobRow.seq, _earlier.ordered, _earlier.status.in_(ACTIVE)
)
_queued = (JobRow.status == "queued") & JobRow.waiting_for.is_(None)
_claimable = _queued & ~(JobRow.ordered & _behind_another)
_turn = (JobRow.background, JobRow.seq)


@dataclass(frozen=True)
class Taker:
    """A worker, by the work that it takes."""

    id: str
    lanes: tuple[Lane, ...]
    models: tuple[str, ...] = ()
    """Any, if it names none."""


@dataclass(frozen=True)
class Claim:
    job: str
    fence: int
    kind: JobKind
    model: str
    revision: int | None
    background: bool
    request: Json

    def spec(self, shape: type[Shape]) -> Shape:
        """The part of the request that the library takes."""
        return shape.model_validate(
            {name: self.request[name] for name in shape.model_fields if name in self.request}
        )


@lru_cache
def _next(taker: Taker) -> Select[int]:
    """Cached, because building the statement is most of what an idle worker does."""
    declined = exists().where(DeclineRow.job == JobRow.id, DeclineRow.worker == taker.id)
    query = select(JobRow.seq).where(_claimable, JobRow.lane.in_(taker.lanes), ~declined)
    return (query.where(JobRow.model.in_(taker.models)) if taker.models else query).order_by(*_turn).limit(1)


def has_work(session: Session, taker: Taker) -> bool:
    return session.scalar(_next(taker)) is not None


def has_foreground_work(session: Session, taker: Taker) -> bool:
    return session.scalar(_next(taker).where(~JobRow.background)) is not None


def place(session: Session, job: JobRow) -> int:
    """The place of a queued job in its lane, from 1."""
    ahead = tuple_(*_turn) < tuple_(literal(job.background), literal(job.seq))
    return (
        1 + session.execute(select(func.count()).where(_queued, JobRow.lane == job.lane, ahead)).scalar_one()
    )


def places(session: Session, seqs: Collection[int]) -> dict[int, int]:
    """The same for many jobs at once. Those that are not in line are left out."""
    number = func.row_number().over(partition_by=JobRow.lane, order_by=_turn).label("place")
    ranked = select(JobRow.seq, number).where(_queued).subquery()
    return dict(session.execute(select(ranked.c.seq, ranked.c.place).where(ranked.c.seq.in_(seqs))).all())


def predecessor(session: Session, job: JobRow) -> str | None:
    """The job that must change the model before this one may."""
    earlier = (JobRow.model == job.model, JobRow.seq < job.seq, JobRow.ordered)
    query = select(JobRow.id).where(*earlier).order_by(JobRow.seq.desc()).limit(1)
    # One status at a time, or SQLite walks all of the model's jobs.
    found = (session.scalar(query.where(JobRow.status == status)) for status in ACTIVE)
    return next(filter(None, found), None) if job.ordered else None


@lru_cache
def _claiming(taker: Taker) -> ReturningUpdate[JobRow]:
    chosen = _next(taker).with_for_update(skip_locked=True).correlate(None).scalar_subquery()
    return (
        update(JobRow)
        .where(JobRow.seq == chosen)
        .values(claims=JobRow.claims + 1, attempts=JobRow.attempts + 1, status="running")
        .returning(JobRow)
    )


def claim(session: Session, taker: Taker, lease: timedelta) -> Claim | None:
    job = session.scalar(_claiming(taker))
    if job is None:
        return None
    request = jobs.request_of(job)
    job.worker, job.lease_until, job.started_at = taker.id, now() + lease, job.started_at or now()
    jobs.move(session, job, "running")
    return Claim(job.id, job.claims, job.kind, job.model, job.revision, job.background, request)


def held(session: Session, claim: Claim) -> JobRow | None:
    """The job, locked, unless it has ended or passed to another worker since it was claimed."""
    return next(iter(running(session, JobRow.id == claim.job, JobRow.claims == claim.fence)), None)


def running(session: Session, *conditions: ColumnElement[bool]) -> Sequence[JobRow]:
    return jobs.locked(session, JobRow.status == "running", *conditions)


def release(session: Session, job: JobRow, waiting_for: str | None = None) -> None:
    """Hands the job back through no fault of its own, so that the attempt does not count."""
    job.attempts -= 1
    job.waiting_for = waiting_for
    _requeue(session, job)


def lose(session: Session, job: JobRow, cause: str) -> None:
    """The attempt came to nothing. The job may be to blame, so it gets only a few."""
    if job.attempts < MOST_ATTEMPTS or job.cancel_requested:
        _requeue(session, job)
    else:
        detail = f"The job was tried {MOST_ATTEMPTS} times, and the last time {cause}. See the workers' logs."
        jobs.fail(session, job, Problem("attempts-exhausted", detail).details)


def _requeue(session: Session, job: JobRow) -> None:
    if job.cancel_requested:
        job.status = "queued"
        jobs.cancel(session, job)
    else:
        jobs.move(session, job, "queued")
