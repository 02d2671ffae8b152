"""What became of each fact. Events are only appended; a revision sees each fact's latest up to it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, get_args

from sqlalchemy import ColumnElement, Select, func, insert, select
from sqlalchemy.orm import Session, aliased

from factpatch.app.schemas.models import LedgerEntry
from factpatch.app.store.tables import FactRow, JobRow, LedgerRow
from factpatch.models.specs.edits import EditReport, FactReport
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.fates import FactStatus, fates
from factpatch.models.specs.options import OPTIONS, Options
from factpatch.models.specs.text import normalise

STANDING: tuple[FactStatus, ...] = ("active", "missed", "lost")
"""Written into the weights, and neither overwritten nor undone since."""
Changes = dict[int, FactStatus]
"""Statuses by the facts' rows."""


class Entered(NamedTuple):
    fact: WrittenFact
    ref: str | None
    held: bool


# Made once, since an alias takes longer to make than these queries take to run.
_event = aliased(LedgerRow)
_latest = select(func.max(_event.revision)).where(_event.fact == FactRow.seq)
_facts = select(FactRow, LedgerRow).join(LedgerRow, LedgerRow.fact == FactRow.seq).order_by(FactRow.seq)


def view(model: str, revision: int, statuses: Sequence[FactStatus] = ()) -> Select[FactRow, LedgerRow]:
    """Each fact with its status at the revision, oldest first."""
    latest = _latest.where(_event.revision <= revision).scalar_subquery()
    query = _facts.where(FactRow.model == model, LedgerRow.revision == latest)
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
    return list(having(session, model, revision, "active"))


def having(session: Session, model: str, revision: int, status: FactStatus) -> dict[WrittenFact, str]:
    """Each with the id of its edit."""
    return {
        WrittenFact(**fact.written): fact.edit for fact in session.scalars(view(model, revision, [status]))
    }


def counts(session: Session, model: str, revision: int) -> dict[FactStatus, int]:
    query = view(model, revision).with_only_columns(LedgerRow.status, func.count()).order_by(None)
    found = dict(session.execute(query.group_by(LedgerRow.status)).all())
    return {status: found.get(status, 0) for status in get_args(FactStatus)}


def statuses(session: Session, model: str, revision: int, *conditions: ColumnElement[bool]) -> Changes:
    query = view(model, revision).where(*conditions).with_only_columns(FactRow.seq, LedgerRow.status)
    return dict(session.execute(query).all())


def mentioning(text: str) -> list[ColumnElement[bool]]:
    """Conditions for the facts whose prompt, target or ref hold every word of the text."""
    return [FactRow.search.contains(word, autoescape=True) for word in normalise(text).split()]


def enter(session: Session, job: JobRow, revision: int, facts: Sequence[Entered]) -> Changes:
    """Stores new facts, and returns their first statuses."""
    rows = [
        FactRow(
            model=job.model,
            revision=revision,
            edit=job.id,
            written=fact.model_dump(mode="json", include=set(WrittenFact.model_fields)),
            ref=ref,
            search=normalise(f"{fact.prompt} {fact.target} {ref or ''}"),
        )
        for fact, ref, _ in facts
    ]
    session.add_all(rows)
    session.flush()
    return {row.seq: "active" if fact.held else "missed" for row, fact in zip(rows, facts, strict=True)}


def editing(session: Session, edit: JobRow, parent: int, report: EditReport) -> Changes:
    """Stores an applied edit's facts. Returns their statuses, and what it did to earlier ones."""
    written: dict[str, FactReport] = {}
    refs: dict[str, list[str | None]] = {}
    for fact in report.facts:
        written.setdefault(fact.identity, fact)
        refs.setdefault(fact.identity, []).append(fact.ref)
    rows = session.execute(view(edit.model, parent, STANDING)).all()
    after = fates(report, ((WrittenFact(**row.written), event.status) for row, event in rows))
    changes = {row.seq: fate for (row, event), fate in zip(rows, after, strict=True) if fate != event.status}
    entered = [Entered(fact, _joined(refs[key]), fact.status == "held") for key, fact in written.items()]
    return changes | enter(session, edit, parent + 1, entered)


def _joined(refs: Sequence[str | None]) -> str | None:
    """A fact that a request repeats is entered once, under all of its references."""
    return ", ".join(dict.fromkeys(filter(None, refs))) or refs[0]


def restoring(session: Session, model: str, target: int, head: int) -> Changes:
    """What gives the head the target's view. Facts that the target never had are reverted."""
    then, before = statuses(session, model, target), statuses(session, model, head)
    after: Changes = {fact: then.get(fact, "reverted") for fact in before}
    return {fact: status for fact, status in after.items() if status != before[fact]}


def options_of(session: Session, model: str, facts: Mapping[WrittenFact, str]) -> dict[WrittenFact, Options]:
    """From each fact's edit to its options. An import has none: they may name another service's datasets."""
    asked = select(JobRow.id, JobRow.request).where(JobRow.model == model, JobRow.kind == "edit")
    wanted = set(facts.values())
    given = {
        id: OPTIONS[request["method"]].model_validate(request["options"])
        for id, request in session.execute(asked)
        if id in wanted
    }
    return {fact: given[id].of(fact.method) for fact, id in facts.items() if id in given}


def append(session: Session, revision: int, changes: Changes) -> None:
    if changes:
        events = [{"fact": fact, "revision": revision, "status": status} for fact, status in changes.items()]
        session.execute(insert(LedgerRow), events)
