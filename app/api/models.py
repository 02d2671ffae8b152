from functools import partial

from fastapi import APIRouter
from sqlalchemy import select
from sqlalchemy.orm import Session

from factpatch.app import sources
from factpatch.app.api.bodies import BodyRoute
from factpatch.app.api.params import Config, Db, Paging, PathName
from factpatch.app.api.slow import Slow, when_finished
from factpatch.app.schemas.common import Page
from factpatch.app.schemas.jobs import Job
from factpatch.app.schemas.models import Model, ModelSettings, Registration, Support
from factpatch.app.store import builds, models
from factpatch.app.store.paging import page
from factpatch.app.store.tables import ArtifactRow, ModelRow
from factpatch.models.specs.checkpoints import CheckpointInfo

router = APIRouter(prefix="/models", tags=["models"], route_class=BodyRoute)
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


@router.put("/{name}/settings")
def configure_model(name: PathName, body: ModelSettings, store: Db) -> Model:
    """Replaces its settings: what is left out has its default again. Accepted edits keep their checks."""
    with store.transition() as session:
        return _show(session, models.configure(session, name, body))


@router.delete("/{name}")
def retire_model(name: PathName, store: Db) -> Model:
    """Cancels its jobs and stops serving it. Its log and its name are kept."""
    with store.transition() as session:
        return _show(session, models.retire(session, name))


def _show(session: Session, model: ModelRow) -> Model:
    registration = models.registration(session, model)
    calibration = builds.newest(session, ArtifactRow.base == model.digest, ArtifactRow.kind == "calibration")
    checkpoint = CheckpointInfo.model_validate(model.checkpoint) if model.checkpoint else None
    return Model(
        name=model.name,
        source=model.source,
        status=models.status(session, model),
        head=model.head,
        tags={name: tag.revision for name, tag in sorted(model.tags.items())},
        checkpoint=checkpoint,
        support=Support.of(checkpoint.fit) if checkpoint else None,
        calibration=calibration.summary if calibration else None,
        settings=models.settings(model),
        job=registration.id,
        error=registration.error,
        created_at=model.created_at,
    )
