"""Jobs as clients see them."""

import math
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from factpatch.app.schemas.common import Page
from factpatch.app.schemas.jobs import Job, JobKind, Step
from factpatch.app.store import claims, jobs, workers
from factpatch.app.store.db import Store
from factpatch.app.store.paging import Window, page
from factpatch.app.store.tables import JobRow, ResultFactRow
from factpatch.models.specs.base import Spec

Shape = TypeVar("Shape", bound=Job[Any])
FactShape = TypeVar("FactShape", bound=Spec)


def show(shape: type[Shape], session: Session, job: JobRow, **more: object) -> Shape:
    needed = jobs.get(session, job.waiting_for) if job.waiting_for else None
    place = claims.place(session, job) if job.status == "queued" and not needed else None
    derived = {
        "message": _waiting(needed) if needed else _queued(session, job, place) if place else _status(job),
        "place": place,
        "seconds_left": (needed or job).seconds_left,
        **more,
    }
    stored = {name: getattr(job, name) for name in shape.model_fields.keys() - derived.keys()}
    return shape.model_validate(stored | derived)


def read(shape: type[Shape], store: Store, id: str, kind: JobKind | None = None) -> Shape:
    with store.read() as session:
        return show(shape, session, jobs.get(session, id, kind))


def read_page(shape: type[Shape], store: Store, query: Select[JobRow], window: Window) -> Page[Shape]:
    with store.read() as session:
        return page(session, query, JobRow.seq, window, partial(show, shape, session))


def read_facts(
    shape: type[FactShape], store: Store, id: str, kind: JobKind, window: Window
) -> Page[FactShape]:
    with store.read() as session:
        query = select(ResultFactRow.report).where(ResultFactRow.job == jobs.get(session, id, kind).id)
        return page(session, query, ResultFactRow.position, window, shape.model_validate, newest_first=False)


def _waiting(needed: JobRow) -> str:
    sentence = f"Waiting for job {needed.id} ({needed.label})"
    if needed.seconds_left is None:
        return f"{sentence}."
    minutes = max(1, math.ceil(needed.seconds_left / 60))
    return f"{sentence}, which will take about {minutes} minute{'s' * (minutes > 1)}."


def _queued(session: Session, job: JobRow, place: int) -> str:
    sentence = f"Queued, number {place} in the {job.lane} lane."
    if earlier := claims.predecessor(session, job):
        sentence += f" It runs after job {earlier} of the same model."
    if not workers.live(session, job.lane):
        sentence += " No worker is ready in that lane yet."
    return sentence


def _status(job: JobRow) -> str:
    if job.error:
        return f"Failed. {job.error['detail']}"
    if job.status == "cancelled":
        return "Cancelled."
    if job.status == "succeeded":
        outcome = (job.result or {}).get("outcome")
        return f"Finished {job.label}{f': {outcome}' if outcome else ''}."
    if job.cancel_requested:
        return "Cancelling: the worker stops at its next step."
    if job.progress is None:
        return f"Now {job.label}."
    step = Step.model_validate(job.progress)
    stage = "" if step.stage == job.label else f"{step.stage}, "
    return f"Now {job.label} ({stage}{step.done} of {step.total})."
