import hashlib
from pathlib import Path
from zipfile import ZipFile

from factpatch.app.errors import Invalid
from factpatch.app.schemas.exports import ExportRequest, ExportResult
from factpatch.app.store import exports, lineage
from factpatch.app.store.folder import demand_room
from factpatch.app.store.lineage import Weights
from factpatch.models.export.card import model_card, template_notes
from factpatch.models.export.run import Exporter, Written
from factpatch.models.history import merged
from factpatch.models.lm.patch import Patch
from factpatch.models.memory import Part
from factpatch.models.progress import Progress
from factpatch.models.specs import pinning
from factpatch.models.specs.edits import Rounding
from factpatch.models.specs.exports import BUNDLED_PATCH, MANIFEST, Manifest
from factpatch.models.versions import versions
from factpatch.workers.attempt import Attempt
from factpatch.workers.estimates import of_models
from factpatch.workers.supplies import opened, weights_of

# A server loads a checkpoint in the type that its config declares, whatever the worker's was.
_LOADED_IN: dict[str, Rounding] = {"bfloat16": "bfloat16", "float16": "float16"}


def run(attempt: Attempt) -> None:
    store, format = attempt.worker.store, attempt.claim.spec(ExportRequest).format
    weights = weights_of(attempt, attempt.claim.model, attempt.claim.revision)
    with store.read() as session:
        manifest = exports.manifest(session, weights, versions())
    with store.blobs.scratch() as folder, store.blobs.scratch() as outbox:
        attempt.progress("writing", 0, 1)
        if format == "bundle":
            content, written, notes = _one_patch(attempt, weights).to_bytes(), Written(None, None, []), []
            (folder / BUNDLED_PATCH).write_bytes(content)
            manifest = manifest.model_copy(update={"patch": hashlib.sha256(content).hexdigest()})
        else:
            with opened(attempt, weights) as [revision]:
                exporter = Exporter(revision, manifest.facts, folder, attempt.progress)
                written = _write(attempt, weights, manifest, exporter)
                notes = template_notes(revision.lm.tokenizer)
        (folder / MANIFEST).write_text(
            manifest.model_dump_json(indent=2, ensure_ascii=True), encoding="utf-8"
        )
        card = model_card(manifest, format, written.proof, notes)
        (folder / "README.md").write_text(card, encoding="utf-8")
        packed = _pack(folder, outbox / "export.zip", attempt.progress)
        size, digest = packed.stat().st_size, store.blobs.adopt(packed)
    result = ExportResult(
        format=format,
        revision=weights.revision,
        filename=f"{weights.model}-{weights.revision}-{format}.zip",
        size=size,
        sha256=digest,
        **written._asdict(),
    )
    with attempt.committing() as (session, job):
        exports.commit(session, job, result)


def _write(attempt: Attempt, weights: Weights, manifest: Manifest, exporter: Exporter) -> Written:
    request, [weighed] = attempt.claim.spec(ExportRequest), of_models([exporter.revision.lm])
    if request.gguf or request.rounding:
        attempt.worker.loaded.admit(
            [weighed, Part("weights, while they are rounded", weighed.size, on_device=False)]
        )
    rounding = request.rounding or _LOADED_IN.get(weights.checkpoint.dtype)
    if request.format == "checkpoint":
        # Each shard is on disk twice while it is packed.
        assert exporter.revision.lm.origin
        sizes = [path.stat().st_size for path in pinning.weight_files(exporter.revision.lm.origin.folder)]
        demand_room(exporter.folder, sum(sizes) + max(sizes), "Exporting the checkpoint")
        return exporter.checkpoint(rounding)
    if request.gguf is None:
        return exporter.adapter(_one_patch(attempt, weights), manifest, rounding)
    source = Path(request.gguf)
    if not source.is_file():
        raise Invalid("no-such-file", f"There is no file {source}.", field="gguf", value=request.gguf)
    if request.format == "gguf-lora":
        return exporter.gguf(source, _one_patch(attempt, weights))
    demand_room(exporter.folder, 2 * source.stat().st_size, "Exporting the GGUF file")
    return exporter.gguf(source)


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
