from dataclasses import replace

from factpatch.app.schemas.edits import EditRequest
from factpatch.app.store import edits, ledger, revisions
from factpatch.models.editing import edit
from factpatch.workers.attempt import Attempt
from factpatch.workers.supplies import opened, weights_of


def run(attempt: Attempt) -> None:
    claim, store = attempt.claim, attempt.worker.store
    request = EditRequest.model_validate(claim.request)
    parent = weights_of(attempt, claim.model, None)
    if claim.revision is not None and claim.revision != parent.revision:
        raise revisions.head_moved(claim.model, claim.revision)
    with store.read() as session:
        facts = ledger.active(session, claim.model, parent.revision)
    with opened(attempt, parent) as [revision]:
        report, patch = edit(replace(revision, facts=facts), request, attempt.progress)
    stored = None if patch is None or request.dry_run else store.blobs.put(patch.to_bytes())
    with attempt.committing() as (session, job):
        edits.commit(session, job, parent.revision, report, stored)
