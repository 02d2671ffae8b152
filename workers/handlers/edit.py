from factpatch.app.store import edits, revisions
from factpatch.models.editing import edit
from factpatch.models.specs.edits import EditSpec
from factpatch.workers.attempt import Attempt
from factpatch.workers.history import editable
from factpatch.workers.supplies import opened, weights_of


def run(attempt: Attempt) -> None:
    claim, worker = attempt.claim, attempt.worker
    parent = weights_of(attempt, claim.model, None)
    if claim.revision is not None and claim.revision != parent.revision:
        raise revisions.head_moved(claim.model, claim.revision)
    with opened(attempt, parent) as [revision]:
        report, patch = edit(editable(worker, revision, parent), claim.spec(EditSpec), attempt.progress)
    stored = None if patch is None else worker.store.blobs.put(patch.to_bytes())
    with attempt.committing() as (session, job):
        edits.commit(session, job, parent.revision, report, stored)
