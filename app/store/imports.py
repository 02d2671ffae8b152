"""A patch bundle's way into the queue, and into a model's history."""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO
from zipfile import BadZipFile, ZipFile

from pydantic import ValidationError
from sqlalchemy.orm import Session

from factpatch.app.errors import Conflict, Invalid, message_of
from factpatch.app.schemas.exports import ImportRequest, ImportResult
from factpatch.app.store import jobs, ledger, lineage, models, revisions, tags
from factpatch.app.store.db import Store
from factpatch.app.store.tables import JobRow, ModelRow
from factpatch.models.specs.checkpoints import CheckpointInfo
from factpatch.models.specs.exports import BUNDLED_PATCH, MANIFEST, ExportedFact, Manifest
from factpatch.models.specs.options import EDITOR_NAMES

# A bundle that was zipped again is larger unpacked: its weights hardly, but its text by much.
_ROOM_FOR_TEXT = 256 * 2**20


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    patch: bytes

    @property
    def facts(self) -> list[ExportedFact]:
        return self.manifest.facts


def read(file: IO[bytes]) -> Bundle:
    try:
        with ZipFile(file) as archive:
            if missing := [name for name in (MANIFEST, BUNDLED_PATCH) if name not in archive.namelist()]:
                raise _bad(f"it has no {missing[0]}")
            if sum(each.file_size for each in archive.infolist()) > 2 * file.seek(0, 2) + _ROOM_FOR_TEXT:
                raise _bad("it unpacks to far more than its size")
            bundle = Bundle(Manifest.model_validate_json(archive.read(MANIFEST)), archive.read(BUNDLED_PATCH))
        for fact in bundle.facts:
            fact.restated(fact.ref)
    except (BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise _bad(str(error).rstrip(".")) from error
    except ValidationError as error:
        first = error.errors()[0]
        raise _bad(f"in {MANIFEST}, {'.'.join(map(str, first['loc']))}: {message_of(first)}") from error
    if hashlib.sha256(bundle.patch).hexdigest() != bundle.manifest.patch:
        raise _bad("its patch does not have the digest that it declares")
    if unknown := {fact.method for fact in bundle.facts} - set(EDITOR_NAMES):
        raise _bad(f"it names the unknown editor {min(unknown)!r}")
    if len({fact.identity for fact in bundle.facts}) < len(bundle.facts):
        raise _bad("it lists a prompt twice")
    return bundle


def store_patch(store: Store, name: str, bundle: Bundle) -> str:
    """Refuses a bundle for another base."""
    with store.read() as session:
        ours = CheckpointInfo.model_validate(models.ready(session, name).checkpoint).digests
    if different := [part for part, digest in bundle.manifest.base_digests if getattr(ours, part) != digest]:
        raise Conflict(
            "different-base",
            f"The bundle was made for {bundle.manifest.base}, and {name} differs from that in its "
            f"{' and '.join(different)}. Register the same base, or send the facts as an edit.",
        )
    return store.blobs.put(bundle.patch)


def submit(session: Session, name: str, request: ImportRequest, facts: Sequence[ExportedFact]) -> JobRow:
    check_head(session, models.ready(session, name), replace=request.replace)
    asked = request.model_dump() | {"facts": [fact.model_dump() for fact in facts]}
    label = f"importing a bundle into {name}"
    return jobs.add(
        session, asked, kind="import", label=label, model=name, lane="batch", ordered=True, file=request.patch
    )


def check_head(session: Session, model: ModelRow, *, replace: bool) -> int:
    head = models.revision_number(model, None)
    if not replace and lineage.row(session, model.name, head).origin != 0:
        detail = f"{model.name} has edits, which an import would undo. Send `replace` if that is meant."
        raise Conflict("model-edited", detail)
    return head


def commit(session: Session, job: JobRow, facts: Sequence[ledger.Entered], base_perplexity: float) -> None:
    model = models.get(session, job.model)
    head = check_head(session, model, replace=job.request["replace"])
    changes = ledger.restoring(session, model.name, 0, head) | ledger.enter(session, job, head + 1, facts)
    held = sum(fact.held for fact in facts)
    measures = {"base_perplexity": base_perplexity, "retained": held / len(facts) if facts else None}
    number = revisions.append(session, job, "import", head, changes, measures, patch=job.file, restores=0)
    result = ImportResult(
        revision=number,
        origin=job.request["origin"],
        held=held,
        missed=len(facts) - held,
        base_perplexity=base_perplexity,
        tags_left_behind=tags.left_behind(session, model, number),
    )
    jobs.succeed(session, job, result)


def _bad(cause: str) -> Invalid:
    detail = f"The file is not a whole patch bundle: {cause}. Export the revision with the format `bundle`."
    return Invalid("bad-bundle", detail, field="file")
