"""Jobs as clients see them."""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, TypeVar

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session, defer

from factpatch.app.schemas.common import Page
from factpatch.app.schemas.jobs import Job, JobKind, Step
from factpatch.app.store import claims, fates, jobs, workers
from factpatch.app.store.db import Store
from factpatch.app.store.paging import Window, page
from factpatch.app.store.tables import JobRow, Json, ResultFactRow
from factpatch.models.specs.base import Spec

Shape = TypeVar("Shape", bound=Job[Any])
FactShape = TypeVar("FactShape", bound=Spec)


class _Queue:
    """Says where jobs stand. A page of them shares its questions."""

    def __init__(self, session: Session, shown: Sequence[JobRow]) -> None:
        self._session = session
        in_line = [job for job in shown if job.status == "queued" and not job.waiting_for]
        self._places = (
            claims.places(session, [job.seq for job in in_line])
            if len(in_line) > 1
            else {job.seq: claims.place(session, job) for job in in_line}
        )
        self._needed = cache(partial(jobs.get, session))
        self._absences: dict[tuple[str, ...], str] = {}

    def show(self, shape: type[Shape], job: JobRow, result: Json | None, **more: object) -> Shape:
        needed = self._needed(job.waiting_for) if job.waiting_for else None
        place = self._places.get(job.seq)
        if needed:
            message = _waiting(needed) + self._absence(needed)
        elif place:
            message = _queued(self._session, job, place) + self._absence(job)
        else:
            message = _status(job, result) + self._absence(job)
        seconds_left = (needed or job).seconds_left
        derived = {"message": message, "place": place, "seconds_left": seconds_left, "result": result, **more}
        stored = {name: getattr(job, name) for name in shape.model_fields.keys() - derived.keys()}
        return shape.model_validate(stored | derived)

    def _absence(self, job: JobRow) -> str:
        alike = job.status, job.lane, job.model
        if alike not in self._absences:
            self._absences[alike] = workers.absence(self._session, job)
        return self._absences[alike]


def show(shape: type[Shape], session: Session, job: JobRow, **more: object) -> Shape:
    fate = fates.of_jobs(session, [(job, job.result)]).get(job.id)
    return _Queue(session, [job]).show(shape, job, job.result, fate=fate, **more)


def sketch(shape: type[Shape], session: Session, job: JobRow) -> Shape:
    """Without its place in the queue, for a job that will be read again before it is shown."""
    return _Queue(session, []).show(shape, job, job.result, fate=None)


def read(shape: type[Shape], store: Store, id: str, kind: JobKind | None = None) -> Shape:
    with store.read() as session:
        return show(shape, session, jobs.get(session, id, kind))


def read_page(shape: type[Shape], store: Store, query: Select[JobRow], window: Window) -> Page[Shape]:
    """With abridged results: a page of whole ones can be tens of megabytes."""
    abridged = query.options(defer(JobRow.result)).add_columns(func.coalesce(JobRow.brief, JobRow.result))
    with store.read() as session:
        found = page(session, abridged, JobRow.seq, window, lambda *row: row)
        queue = _Queue(session, [job for job, _ in found.items])
        later = fates.of_jobs(session, found.items)
        items = [queue.show(shape, job, result, fate=later.get(job.id)) for job, result in found.items]
        return Page(items=items, next_cursor=found.next_cursor)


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
    return f"{sentence}, which will take about {_minutes(needed.seconds_left)}."


def _minutes(seconds: float) -> str:
    minutes = max(1, math.ceil(seconds / 60))
    return f"{minutes} minute{'s' * (minutes > 1)}"


def _queued(session: Session, job: JobRow, place: int) -> str:
    sentence = f"Queued, number {place} in the {job.lane} lane."
    if earlier := claims.predecessor(session, job):
        sentence += f" It runs after job {earlier} of the same model."
    return sentence


def _status(job: JobRow, result: Json | None) -> str:
    if job.error:
        return f"Failed. {job.error['detail']}"
    if job.status == "queued":
        return "Queued."
    if job.status == "cancelled":
        return "Cancelled."
    if job.status == "succeeded":
        outcome = (result or {}).get("outcome")
        return f"Finished {job.label}{f': {outcome}' if outcome else ''}."
    if job.cancel_requested:
        return "Cancelling: the worker stops at its next step."
    if job.progress is None:
        return f"Now {job.label}."
    return _underway(job.label, Step.model_validate(job.progress))


def _underway(label: str, step: Step) -> str:
    counts = ("" if step.stage == label else f"{step.stage}, ") + f"{step.done} of {step.total}"
    if inner := step.substep:
        counts += (
            f"; {'this step' if inner.stage == step.stage else inner.stage}, {inner.done} of {inner.total}"
        )
    sentence = f"Now {label} ({counts})."
    if (left := step.seconds_left) is None:
        return sentence
    time = _minutes(left) if left > 55 else f"{max(5, 5 * math.ceil(left / 5))} seconds"
    return f"{sentence} About {time} left in this stage."
