import hashlib
from pathlib import Path
from zipfile import ZipFile

from factpatch.app.schemas.exports import ExportRequest, ExportResult
from factpatch.app.store import exports, lineage
from factpatch.app.store.folder import demand_room
from factpatch.app.store.lineage import Weights
from factpatch.models.export.adapter import warnings_for, write_adapter
from factpatch.models.export.card import model_card
from factpatch.models.export.checkpoint import write_checkpoint
from factpatch.models.history import merged
from factpatch.models.lm.patch import Patch
from factpatch.models.progress import Progress
from factpatch.models.specs.exports import BUNDLED_PATCH, MANIFEST
from factpatch.models.versions import versions
from factpatch.workers.attempt import Attempt
from factpatch.workers.estimates import of_models
from factpatch.workers.supplies import opened, weights_of

# transformers fills shards up to 50 GB, but for their last tensor.
_FULL_SHARD = 45 * 10**9


def run(attempt: Attempt) -> None:
    store, format = attempt.worker.store, attempt.claim.spec(ExportRequest).format
    weights = weights_of(attempt, attempt.claim.model, attempt.claim.revision)
    with store.read() as session:
        manifest = exports.manifest(session, weights, versions())
    rank = None
    with store.blobs.scratch() as folder, store.blobs.scratch() as outbox:
        attempt.progress("writing", 0, 1)
        if format == "checkpoint":
            with opened(attempt, weights) as [revision]:
                [weighed] = of_models([revision.lm])
                # Each shard is on disk twice while it is packed.
                demand_room(folder, weighed.size + min(weighed.size, _FULL_SHARD), "Exporting the checkpoint")
                write_checkpoint(revision, folder)
        elif format == "lora":
            patch = _one_patch(attempt, weights)
            with attempt.worker.loaded.hold([weights], attempt.progress) as [lm]:
                rank = write_adapter(lm, patch, manifest, folder)
        else:
            content = _one_patch(attempt, weights).to_bytes()
            (folder / BUNDLED_PATCH).write_bytes(content)
            manifest = manifest.model_copy(update={"patch": hashlib.sha256(content).hexdigest()})
        (folder / MANIFEST).write_text(
            manifest.model_dump_json(indent=2, ensure_ascii=True), encoding="utf-8"
        )
        (folder / "README.md").write_text(model_card(manifest, format), encoding="utf-8")
        packed = _pack(folder, outbox / "export.zip", attempt.progress)
        size, digest = packed.stat().st_size, store.blobs.adopt(packed)
    result = ExportResult(
        format=format,
        revision=weights.revision,
        filename=f"{weights.model}-{weights.revision}-{format}.zip",
        size=size,
        sha256=digest,
        rank=rank,
        warnings=warnings_for(rank),
    )
    with attempt.committing() as (session, job):
        exports.commit(session, job, result)


def _one_patch(attempt: Attempt, weights: Weights) -> Patch:
    """From the patches themselves, since a snapshot is dense."""
    with attempt.worker.store.read() as session:
        digests = lineage.all_patches(session, weights.model, weights.revision)
    return merged(map(attempt.worker.loaded.patch, digests))


def _pack(folder: Path, path: Path, progress: Progress) -> Path:
    """Empties the folder as it goes, so that a checkpoint is not on disk twice."""
    files = sorted(filter(Path.is_file, folder.rglob("*")))
    with ZipFile(path, "w") as archive:
        for done, file in enumerate(files):
            progress("packing", done, len(files))
            # safetensors writes files that only their owner can read.
            file.chmod(0o644)
            archive.write(file, file.relative_to(folder))
            file.unlink()
    return path
