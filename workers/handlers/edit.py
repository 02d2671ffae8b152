from contextlib import suppress

from factpatch.app.store import edits, revisions
from factpatch.models.editing.edit import edit
from factpatch.models.specs.edits import EditSpec
from factpatch.workers import estimates
from factpatch.workers.attempt import Attempt
from factpatch.workers.history import editable
from factpatch.workers.supplies import Missing, opened, weights_of


def run(attempt: Attempt) -> None:
    claim, worker = attempt.claim, attempt.worker
    parent = weights_of(attempt, claim.model, None)
    if claim.revision is not None and claim.revision != parent.revision:
        raise revisions.head_moved(claim.model, claim.revision)
    spec = claim.spec(EditSpec)
    with opened(attempt, parent) as [revision]:
        # With no calibration the layers are unknown. The edit asks for it itself, once its facts are checked.
        with suppress(Missing):
            for peak in estimates.of_edit(revision, spec):
                worker.loaded.admit([*estimates.of_models([revision.lm]), *peak])
        report, patch = edit(editable(worker, revision, parent), spec, attempt.progress)
    stored = None if patch is None else worker.store.blobs.put(patch.to_bytes())
    with attempt.committing() as (session, job):
        edits.commit(session, job, parent.revision, report, stored)
