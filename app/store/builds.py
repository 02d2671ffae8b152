"""Artifacts that work needs, and the jobs that make them. They belong to weights, never to a name."""

from sqlalchemy import ColumnElement, delete, select
from sqlalchemy.orm import Session

from factpatch.app.errors import refusing
from factpatch.app.schemas.builds import BuildResult, HypernetworkRequest
from factpatch.app.schemas.detectors import DetectorRequest
from factpatch.app.store import claims, datasets, jobs, lineage, models
from factpatch.app.store.db import Store
from factpatch.app.store.lineage import Weights
from factpatch.app.store.tables import ArtifactRow, DatasetRow, JobRow
from factpatch.models.specs.needs import (
    DetectorNeed,
    DetectorOptions,
    HypernetworkNeed,
    LabelledDetectorNeed,
    Need,
    PreparationNeed,
)

_LABELS = {
    "samples": "sampling ordinary text",
    "statistics": "collecting key statistics",
    "neurons": "collecting neuron statistics",
    "tag_head": "training an attention head",
    "wordings": "reading wordings",
    "preparation": "preparing for edits",
    "calibration": "calibrating the editors",
    "sensitivity": "measuring sensitivity",
    "baseline": "measuring the model on ordinary text",
    "rehearsal": "rehearsing edits",
    "controls": "scoring control facts",
}


def _slot(need: Need, weights: Weights) -> str:
    """Hypernetworks of one method and profile share a slot, so that an edit gets the newest of them."""
    key = f"{need.method}/{need.profile}" if isinstance(need, HypernetworkNeed) else need.key
    return f"{weights.digest if need.per_revision else weights.base}/{key}"


def newest(session: Session, *conditions: ColumnElement[bool]) -> ArtifactRow | None:
    return session.scalar(select(ArtifactRow).where(*conditions).order_by(ArtifactRow.seq.desc()).limit(1))


def find(session: Session, need: Need, weights: Weights) -> ArtifactRow | None:
    return newest(session, ArtifactRow.slot == _slot(need, weights))


def forget(session: Session, artifact: ArtifactRow) -> bool:
    """So that it is made again. One that a user asked for stays, since only they could repeat it."""
    if implicit := jobs.get(session, artifact.job).implicit:
        session.execute(delete(ArtifactRow).where(ArtifactRow.seq == artifact.seq))
    return implicit


def wait_for_need(session: Session, job: JobRow, need: Need, weights: Weights) -> None:
    """Queues the job behind the one that meets the need, which is started if there is none."""
    if find(session, need, weights):
        claims.release(session, job)
        return
    underway = jobs.matching(slot=_slot(need, weights)).where(jobs.is_active, ~JobRow.cancel_requested)
    builder = session.scalar(underway.order_by(JobRow.seq))
    if builder is None:
        builder = _add(session, need, weights, implicit=True, background=is_preparing(job))
    elif not is_preparing(job):
        _hasten(session, builder.id)
    claims.release(session, job, waiting_for=builder.id)


def prepare(session: Session, model: str) -> None:
    """Queues what the model's first edit would wait for, behind all other work."""
    need, weights = PreparationNeed(), lineage.weights(session, model, 0)
    if not find(session, need, weights):
        _add(session, need, weights, implicit=False, background=True)


def is_preparing(job: JobRow) -> bool:
    """Whether it makes something that nobody waits for yet."""
    return job.background and job.kind == "build"


def _hasten(session: Session, id: str) -> None:
    for job in filter(is_preparing, jobs.locked(session, JobRow.id == id)):
        job.background = False
        if job.waiting_for:
            _hasten(session, job.waiting_for)


def wait_for_job(session: Session, job: JobRow, other: str) -> None:
    unfinished = session.scalar(select(JobRow.id).where(JobRow.id == other, jobs.is_active))
    claims.release(session, job, waiting_for=unfinished)


def own_dataset(store: Store, request: HypernetworkRequest) -> DatasetRow | None:
    """Stores the request's own facts, if it has any."""
    return None if request.facts is None else datasets.of_facts(store.blobs, request.facts)


def train_hypernetwork(request: HypernetworkRequest, session: Session, own: DatasetRow | None) -> JobRow:
    models.ready(session, request.model)
    dataset = request.dataset
    if own is not None:
        dataset = datasets.add(session, own).id
    elif dataset is not None:
        datasets.of_kind(session, dataset, "facts")
    need = HypernetworkNeed(**request.model_dump(exclude={"model", "facts"}) | {"dataset": dataset})
    return _add(session, need, lineage.weights(session, request.model, 0), implicit=False)


def detector_need(store: Store, request: DetectorRequest) -> Need:
    options = request.model_dump(include={*DetectorOptions.model_fields, "editors"}, exclude_none=True)
    if not request.labelled:
        return DetectorNeed(**options)
    for label, dataset in (("edited", request.edited_dataset), ("unedited", request.unedited_dataset)):
        options[label] = getattr(request, label) if dataset is None else datasets.read_queries(store, dataset)
    with refusing("unedited"):
        return LabelledDetectorNeed(**options)


def train_detector(model: str, session: Session, need: Need) -> JobRow:
    return _add(session, need, lineage.weights(session, *models.resolve(session, model)), implicit=False)


def commit(session: Session, job: JobRow, base: str, result: BuildResult) -> None:
    kind, blob = job.request["kind"], result.artifact
    session.add(
        ArtifactRow(slot=job.slot, base=base, kind=kind, blob=blob, summary=result.summary, job=job.id)
    )
    jobs.succeed(session, job, result)


def _add(
    session: Session, need: Need, weights: Weights, *, implicit: bool, background: bool = False
) -> JobRow:
    columns: dict[str, object] = {"kind": "build", "label": _LABELS.get(need.kind, f"making the {need.kind}")}
    columns["background"] = background
    if isinstance(need, HypernetworkNeed):
        columns = {
            "kind": "hypernetwork",
            "label": f"training a {need.method.upper()} hypernetwork",
            "background": True,
            "seconds_left": need.minutes * 60,
        }
    elif isinstance(need, DetectorOptions):
        columns = {"kind": "detector", "label": "training a detector"}
    return jobs.add(
        session,
        need,
        model=weights.model,
        revision=weights.revision if need.per_revision else 0,
        lane="interactive" if need.kind == "controls" else "batch",
        slot=_slot(need, weights),
        implicit=implicit,
        **columns,
    )
