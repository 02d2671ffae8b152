"""What later revisions did to edits, imports and previews. It is read from the history, and never stored."""

from collections.abc import Sequence

from sqlalchemy import func, select, tuple_
from sqlalchemy.orm import Session, aliased

from factpatch.app.schemas.common import Fate, FateStatus
from factpatch.app.store.tables import FactRow, JobRow, Json, LedgerRow, RevisionRow

_UNDOINGS: dict[str, FateStatus] = {"revert": "reverted", "rollback": "rolled_back", "import": "replaced"}

# An edit's facts are undone together, so its first speaks for all.
_fact, _event = aliased(FactRow), aliased(LedgerRow)
_first = select(func.min(_fact.seq)).where(_fact.edit == JobRow.id).correlate(JobRow).scalar_subquery()
_latest = select(func.max(_event.revision)).where(_event.fact == FactRow.seq).scalar_subquery()
_undone = (
    select(JobRow.id, RevisionRow.kind, RevisionRow.number)
    .join_from(JobRow, FactRow, FactRow.seq == _first)
    .join(LedgerRow, (LedgerRow.fact == FactRow.seq) & (LedgerRow.revision == _latest))
    .join(RevisionRow, (RevisionRow.model == JobRow.model) & (RevisionRow.number == LedgerRow.revision))
    .where(LedgerRow.status == "reverted")
)


def of_jobs(session: Session, shown: Sequence[tuple[JobRow, Json | None]]) -> dict[str, Fate]:
    """By the ids of those that have one. Each job comes with its result."""
    ended = [(job, result) for job, result in shown if result and job.kind in ("edit", "import")]
    previews = {job.id: (job.model, result["parent"] + 1) for job, result in ended if _is_preview(result)}
    return of_edits(session, [job.id for job, _ in ended]) | _of_previews(session, previews)


def of_edits(session: Session, ids: Sequence[str]) -> dict[str, Fate]:
    if not ids:
        return {}
    rows = session.execute(_undone.where(JobRow.id.in_(ids)))
    return {id: Fate(status=_UNDOINGS[kind], revision=number) for id, kind, number in rows}


def _is_preview(result: Json) -> bool:
    return bool(result.get("outcome") == "previewed")


def _of_previews(session: Session, previews: dict[str, tuple[str, int]]) -> dict[str, Fate]:
    """A preview can become only the revision after its parent."""
    if not previews:
        return {}
    query = select(RevisionRow.model, RevisionRow.number, JobRow.request).join_from(RevisionRow, JobRow)
    rows = session.execute(query.where(tuple_(RevisionRow.model, RevisionRow.number).in_(previews.values())))
    made_from = {(model, number): request.get("preview") for model, number, request in rows}
    return {
        id: Fate(status="applied" if made_from[place] == id else "outdated", revision=place[1])
        for id, place in previews.items()
        if place in made_from
    }
