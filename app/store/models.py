"""Registered models."""

from typing import get_args

from sqlalchemy import select
from sqlalchemy.orm import Session

from factpatch.app.errors import Conflict, Gone, NotFound
from factpatch.app.schemas.common import split_ref
from factpatch.app.schemas.jobs import ACTIVE
from factpatch.app.schemas.models import FactStatus, ModelSettings, ModelStatus, Registration, RevisionHealth
from factpatch.app.store import jobs
from factpatch.app.store.tables import JobRow, ModelRow, RevisionRow, TagRow, now
from factpatch.models.specs.checkpoints import CheckpointInfo


def find(session: Session, name: str) -> ModelRow | None:
    return session.scalar(select(ModelRow).where(ModelRow.name == name))


def get(session: Session, name: str) -> ModelRow:
    model = find(session, name)
    if model is None:
        raise NotFound("unknown-model", f"There is no model named {name!r}. Register it with POST /models.")
    return model


def registration(session: Session, model: ModelRow) -> JobRow:
    query = jobs.matching(model=model.name, kind="register").order_by(JobRow.seq.desc()).limit(1)
    return session.scalars(query).one()


def status(session: Session, model: ModelRow) -> ModelStatus:
    if model.retired_at:
        return "retired"
    if model.head is not None:
        return "ready"
    return "registering" if registration(session, model).status in ACTIVE else "failed"


def usable(session: Session, name: str) -> tuple[ModelRow, str | None]:
    """A model that takes jobs, and the registration that they must wait for if it has not ended."""
    model = get(session, name)
    match status(session, model):
        case "retired":
            raise Gone("model-retired", f"{name} is retired. Register its source under a new name.")
        case "failed":
            raise Conflict("model-failed", f"{name} was not registered; GET /models/{name} says why.")
        case "registering":
            return model, registration(session, model).id
        case "ready":
            return model, None


def ready(session: Session, name: str) -> ModelRow:
    model, registering = usable(session, name)
    if registering:
        raise Conflict("model-registering", f"{name} is still being registered. Wait for job {registering}.")
    return model


def tag(model: ModelRow, name: str) -> TagRow:
    if name not in model.tags:
        raise NotFound(
            "unknown-tag", f"{model.name} has no tag {name!r}. GET /models/{model.name}/tags lists them."
        )
    return model.tags[name]


def revision_number(model: ModelRow, wanted: int | str | None) -> int:
    """The revision with this number or tag, or the newest."""
    if isinstance(wanted, str):
        return tag(model, wanted).revision
    head = model.head or 0
    if wanted is not None and wanted > head:
        raise NotFound("unknown-revision", f"{model.name} has no revision {wanted}; its newest is {head}.")
    return head if wanted is None else wanted


def resolve(session: Session, ref: str) -> tuple[str, int]:
    """The name and revision number of a model that can be loaded now."""
    name, wanted = split_ref(ref)
    return name, revision_number(ready(session, name), wanted)


def register(session: Session, request: Registration) -> JobRow:
    """The source has been resolved. Only a failed registration frees its name."""
    model = find(session, request.name)
    if model is None:
        session.add(ModelRow(name=request.name, source=request.source))
        session.flush()
    elif (state := status(session, model)) == "failed":
        model.source = request.source
    else:
        raise Conflict(
            "name-taken",
            f"The name {model.name} belongs to {model.source} ({state}). Choose another name.",
            field="name",
            value=model.name,
        )
    label = f"registering {request.name}"
    return jobs.add(session, request, kind="register", label=label, model=request.name, lane="batch")


def register_once(session: Session, request: Registration) -> None:
    """For a model that is named at every start."""
    model = find(session, request.name)
    if model is None or model.source != request.source or status(session, model) == "failed":
        register(session, request)


def pin(session: Session, job: JobRow, checkpoint: CheckpointInfo) -> None:
    """Ends a registration: the checkpoint becomes revision 0."""
    model = get(session, job.model)
    digest = checkpoint.digests.combined
    model.checkpoint, model.digest, model.head = checkpoint.stored(), digest, 0
    health = RevisionHealth(base_perplexity=1, retained=None, facts=dict.fromkeys(get_args(FactStatus), 0))
    made = {"job": job.id, "author": job.author, "health": health.model_dump()}
    session.add(
        RevisionRow(model=model.name, number=0, kind="base", digest=digest, origin=0, tail=[], **made)
    )
    jobs.succeed(session, job, checkpoint)


def settings(model: ModelRow) -> ModelSettings:
    return ModelSettings.model_validate(model.settings or {})


def configure(session: Session, name: str, chosen: ModelSettings) -> ModelRow:
    model, _ = usable(session, name)
    model.settings = chosen.model_dump(mode="json", exclude_unset=True)
    return model


def retire(session: Session, name: str) -> ModelRow:
    model = get(session, name)
    model.retired_at = model.retired_at or now()
    # Newest first, so that jobs are cancelled before those that they wait for.
    for job in reversed(jobs.locked(session, JobRow.model == name, ~JobRow.implicit, jobs.is_active)):
        jobs.cancel(session, job)
    return model
