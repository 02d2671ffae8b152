from collections.abc import Sequence
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from sqlalchemy import select
from sqlalchemy.orm import Session

from factpatch.app.api.bodies import BodyRoute
from factpatch.app.api.params import Db, Paging, PathName, PathRef
from factpatch.app.api.slow import Slow
from factpatch.app.schemas.common import Page, Version, split_ref
from factpatch.app.schemas.jobs import Job
from factpatch.app.schemas.models import Diff, FactStatus, LedgerEntry, Revision, Rollback, RollbackResult
from factpatch.app.store import diffs, fates, ledger, lineage, models, revisions, suites
from factpatch.app.store.paging import page
from factpatch.app.store.tables import FactRow, ModelRow, RevisionRow
from factpatch.models.specs.base import Text

router = APIRouter(prefix="/models/{name}", tags=["history"], route_class=BodyRoute)


@router.get("/revisions")
def list_revisions(name: PathName, store: Db, window: Paging) -> Page[Revision]:
    """Newest first."""
    with store.read() as session:
        model = models.get(session, name)
        found = page(
            session, select(RevisionRow).filter_by(model=name), RevisionRow.number, window, lambda r: r
        )
        return Page(items=_show(session, model, found.items), next_cursor=found.next_cursor)


@router.get("/revisions/{version}")
def get_revision(name: PathName, version: Version, store: Db) -> Revision:
    """By its number or a tag."""
    with store.read() as session:
        model = models.get(session, name)
        if model.head is None:
            models.ready(session, name)
        return _show(session, model, [lineage.row(session, name, models.revision_number(model, version))])[0]


@router.get("/facts")
def list_facts(
    name: PathRef,
    store: Db,
    window: Paging,
    status: Annotated[list[FactStatus] | None, Query()] = None,
    q: Annotated[Text, Query(max_length=500, description="Words in the prompt, target or ref.")] = "",
    edit: Annotated[Text | None, Query(description="Only those that this edit wrote.")] = None,
    order: Literal["oldest", "newest"] = "oldest",
) -> Page[LedgerEntry]:
    """The ledger as a revision sees it."""
    name, wanted = split_ref(name)
    with store.read() as session:
        query = ledger.view(name, models.revision_number(models.get(session, name), wanted), status or ())
        query = query.where(*ledger.mentioning(q), *([FactRow.edit == edit] if edit else []))
        return page(session, query, FactRow.seq, window, ledger.entry, newest_first=order == "newest")


@router.get("/diff")
def diff_revisions(
    name: PathName,
    store: Db,
    window: Paging,
    old: Annotated[
        Version | None, Query(description="A number or a tag. By default, the one before `new`.")
    ] = None,
    new: Annotated[Version | None, Query(description="By default, the head.")] = None,
) -> Diff:
    """The active facts that one revision has and the other has not."""
    with store.read() as session:
        model = models.get(session, name)
        last = models.revision_number(model, new)
        first = max(0, last - 1) if old is None else models.revision_number(model, old)
        return diffs.between(session, name, first, last, window)


@router.post("/rollback")
async def roll_back(name: PathName, body: Rollback, slow: Slow) -> Job[RollbackResult]:
    """Appends, at once, a revision with the weights and facts of an earlier one. Unfinished edits fail."""
    return await slow.accept(
        Job[RollbackResult], body, lambda session: revisions.roll_back(session, name, body)
    )


def _show(session: Session, model: ModelRow, rows: Sequence[RevisionRow]) -> list[Revision]:
    undone = fates.of_edits(session, [row.job for row in rows])
    passes = suites.passes(session, model.name, {row.origin for row in rows})

    def one(revision: RevisionRow) -> Revision:
        tags = sorted(name for name, tag in model.tags.items() if tag.revision == revision.number)
        derived = {"tags": tags, "suites": passes[revision.origin], "fate": undone.get(revision.job)}
        return Revision.model_validate(vars(revision) | derived)

    return [one(row) for row in rows]
