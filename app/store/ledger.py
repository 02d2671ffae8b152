"""What became of each fact. Events are only appended; a revision sees each fact's latest up to it."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Select, func, insert, select
from sqlalchemy.orm import Session, aliased

from factpatch.app.schemas.models import FactStatus, LedgerEntry
from factpatch.app.store.tables import FactRow, JobRow, LedgerRow
from factpatch.models.specs.edits import EditReport, FactReport
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.text import starts_with

STANDING: tuple[FactStatus, ...] = ("active", "missed", "lost")
"""Written into the weights, and neither overwritten nor undone since."""


def view(model: str, revision: int, statuses: Sequence[FactStatus] = ()) -> Select[FactRow, LedgerRow]:
    """Each fact with its status at the revision, oldest first."""
    event = aliased(LedgerRow)
    latest = select(func.max(event.revision)).where(event.fact == FactRow.seq, event.revision <= revision)
    query = (
        select(FactRow, LedgerRow)
        .join(LedgerRow, LedgerRow.fact == FactRow.seq)
        .where(FactRow.model == model, LedgerRow.revision == latest.scalar_subquery())
        .order_by(FactRow.seq)
    )
    return query.where(LedgerRow.status.in_(statuses)) if statuses else query


def entry(fact: FactRow, event: LedgerRow) -> LedgerEntry:
    return LedgerEntry(
        **fact.written,
        status=event.status,
        edit=fact.edit,
        ref=fact.ref,
        revision=fact.revision,
        since=event.revision,
    )


def standing(session: Session, model: str, revision: int) -> list[LedgerEntry]:
    return [entry(*row) for row in session.execute(view(model, revision, STANDING))]


def active(session: Session, model: str, revision: int) -> list[WrittenFact]:
    return [WrittenFact(**fact.written) for fact in session.scalars(view(model, revision, ["active"]))]


def record(session: Session, edit: JobRow, revision: int, report: EditReport) -> None:
    """Enters an applied edit's facts, and what it did to earlier ones."""
    written: dict[str, FactReport] = {}
    for fact in report.facts:
        written.setdefault(fact.identity, fact)
    lost = {fact.identity for fact in report.lost}
    changes: dict[int, FactStatus] = {}
    for row, event in session.execute(view(edit.model, revision - 1, STANDING)):
        if fate := _fate(WrittenFact(**row.written), event.status, written, lost):
            changes[row.seq] = fate
    shared = {"model": edit.model, "revision": revision, "edit": edit.id}
    rows = [
        FactRow(written=fact.written().model_dump(mode="json"), ref=fact.ref, **shared)
        for fact in written.values()
    ]
    session.add_all(rows)
    session.flush()
    for row, fact in zip(rows, written.values(), strict=True):
        changes[row.seq] = "active" if fact.status == "held" else "missed"
    _append(session, revision, changes)


def restore(session: Session, model: str, target: int, revision: int) -> None:
    """Gives a rollback its target's view. Facts that the target never had are reverted."""
    then, before = _statuses(session, model, target), _statuses(session, model, revision - 1)
    after: dict[int, FactStatus] = {fact: then.get(fact, "reverted") for fact in before}
    _append(session, revision, {fact: status for fact, status in after.items() if status != before[fact]})


def _fate(
    earlier: WrittenFact, status: FactStatus, written: Mapping[str, FactReport], lost: set[str]
) -> FactStatus | None:
    overwrite = written.get(earlier.identity)
    if overwrite is None:
        return "lost" if status == "active" and earlier.identity in lost else None
    still_given = status == "active" and starts_with(overwrite.after, earlier.target)
    return None if overwrite.status == "missed" and still_given else "superseded"


def _statuses(session: Session, model: str, revision: int) -> dict[int, FactStatus]:
    return {fact.seq: event.status for fact, event in session.execute(view(model, revision))}


def _append(session: Session, revision: int, changes: Mapping[int, FactStatus]) -> None:
    if changes:
        events = [{"fact": fact, "revision": revision, "status": status} for fact, status in changes.items()]
        session.execute(insert(LedgerRow), events)
