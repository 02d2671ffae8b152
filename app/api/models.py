from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query
from sqlalchemy import select
from sqlalchemy.orm import Session

from factpatch.app import sources
from factpatch.app.api.params import Config, Db, Paging, PathName, PathRef
from factpatch.app.api.slow import Slow, when_finished
from factpatch.app.schemas.common import Page, split_ref
from factpatch.app.schemas.jobs import Job
from factpatch.app.schemas.models import (
    FactStatus,
    LedgerEntry,
    Model,
    Registration,
    Revision,
    Rollback,
    RollbackResult,
)
from factpatch.app.store import builds, ledger, models, revisions
from factpatch.app.store.paging import page
from factpatch.app.store.tables import ArtifactRow, FactRow, ModelRow, RevisionRow
from factpatch.models.specs.checkpoints import CheckpointInfo

router = APIRouter(prefix="/models", tags=["models"])
RegistrationJob = Job[CheckpointInfo]


@router.post("", status_code=202, responses=when_finished(RegistrationJob))
async def register_model(body: Registration, slow: Slow, settings: Config) -> RegistrationJob:
    """Pins a checkpoint under a name. Edits and audits may be sent at once: they wait for this job."""
    resolved = Registration(name=body.name, source=sources.resolve(body.source, settings.roots))
    return await slow.accept(RegistrationJob, body, lambda session: models.register(session, resolved))


@router.get("")
def list_models(store: Db, window: Paging) -> Page[Model]:
    with store.read() as session:
        return page(session, select(ModelRow), ModelRow.seq, window, partial(_show, session))


@router.get("/{name}")
def get_model(name: PathName, store: Db) -> Model:
    with store.read() as session:
        return _show(session, models.get(session, name))


@router.delete("/{name}")
def retire_model(name: PathName, store: Db) -> Model:
    """Cancels its jobs and stops serving it. Its log and its name are kept."""
    with store.transition() as session:
        return _show(session, models.retire(session, name))


@router.get("/{name}/revisions")
def list_revisions(name: PathName, store: Db, window: Paging) -> Page[Revision]:
    """Newest first."""
    with store.read() as session:
        query = select(RevisionRow).where(RevisionRow.model == models.get(session, name).name)
        return page(session, query, RevisionRow.number, window, Revision.model_validate)


@router.get("/{name}/facts")
def list_facts(
    name: PathRef, store: Db, window: Paging, status: Annotated[list[FactStatus] | None, Query()] = None
) -> Page[LedgerEntry]:
    """The ledger as a revision sees it, oldest first."""
    name, wanted = split_ref(name)
    with store.read() as session:
        query = ledger.view(name, models.revision_number(models.get(session, name), wanted), status or ())
        return page(session, query, FactRow.seq, window, ledger.entry, newest_first=False)


@router.post("/{name}/rollback")
async def roll_back(name: PathName, body: Rollback, slow: Slow) -> Job[RollbackResult]:
    """Appends, at once, a revision with the weights and facts of an earlier one. Unfinished edits fail."""
    return await slow.accept(
        Job[RollbackResult], body, lambda session: revisions.roll_back(session, name, body)
    )


def _show(session: Session, model: ModelRow) -> Model:
    registration = models.registration(session, model)
    calibration = builds.newest(session, ArtifactRow.base == model.digest, ArtifactRow.kind == "calibration")
    return Model(
        name=model.name,
        source=model.source,
        status=models.status(session, model),
        head=model.head,
        checkpoint=model.checkpoint,
        calibration=calibration.summary if calibration else None,
        job=registration.id,
        error=registration.error,
        created_at=model.created_at,
    )
