"""An export's way into the queue, and what it says about its revision."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from sqlalchemy.orm import Session

from factpatch.app import sources
from factpatch.app.errors import Conflict, Gone, Invalid
from factpatch.app.schemas.exports import ExportRequest, ExportResult
from factpatch.app.store import jobs, ledger, lineage, models
from factpatch.app.store.blobs import Blobs
from factpatch.app.store.lineage import Weights
from factpatch.app.store.tables import JobRow
from factpatch.models.specs.exports import ExportedEdit, ExportedFact, Manifest


def located(request: ExportRequest, roots: Sequence[Path]) -> ExportRequest:
    if request.gguf is None:
        return request
    return request.model_copy(update={"gguf": sources.under_roots(request.gguf, roots, "gguf")})


def submit(session: Session, request: ExportRequest) -> JobRow:
    name, number = models.resolve(session, request.model)
    if request.format != "checkpoint" and lineage.row(session, name, number).origin == 0:
        detail = f"{name}@{number} has the base's weights, so there is no patch. Name an edited revision."
        raise Invalid("nothing-to-export", detail, field="model", value=request.model)
    label = f"exporting {name}@{number}"
    return jobs.add(session, request, kind="export", label=label, model=name, revision=number, lane="batch")


def manifest(session: Session, weights: Weights, versions: dict[str, str]) -> Manifest:
    facts = defaultdict(list)
    for row in session.scalars(ledger.view(weights.model, weights.revision, ["active"])):
        facts[row.revision].append(ExportedFact(**row.written, ref=row.ref))
    edits = [lineage.row(session, weights.model, number) for number in facts]
    revision = lineage.row(session, weights.model, weights.revision)
    from_folder = sources.is_folder(weights.source)
    return Manifest(
        model=weights.model,
        revision=weights.revision,
        digest=revision.digest,
        base=Path(weights.source).name if from_folder else weights.source,
        hub_commit=None if from_folder else weights.checkpoint.hub_commit,
        base_digests=weights.checkpoint.digests,
        base_perplexity=revision.health["base_perplexity"],
        edits=[
            ExportedEdit(
                revision=e.number, at=e.created_at, author=e.author, note=e.note, facts=facts[e.number]
            )
            for e in edits
        ],
        versions=versions,
    )


def commit(session: Session, job: JobRow, result: ExportResult) -> None:
    job.file = result.sha256
    jobs.succeed(session, job, result)


def file_of(session: Session, blobs: Blobs, id: str) -> tuple[Path | Iterator[bytes], ExportResult]:
    """The file, or its content if it lies in a bucket."""
    job = jobs.get(session, id, "export")
    if job.result is None:
        raise Conflict("export-not-ready", f"The export is {job.status}, so there is no file to download.")
    result = ExportResult.model_validate(job.result)
    if not blobs.renew(result.sha256):
        raise Gone("export-expired", "The export's file has been removed. Export the revision again.")
    return (blobs.chunks if blobs.remote else blobs.path)(result.sha256), result
