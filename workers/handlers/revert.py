from factpatch.app.schemas.reverts import RevertRequest
from factpatch.app.store import reverts
from factpatch.models.editing.revert import revert
from factpatch.workers.attempt import Attempt
from factpatch.workers.history import editable
from factpatch.workers.supplies import opened, weights_of


def run(attempt: Attempt) -> None:
    claim, worker = attempt.claim, attempt.worker
    with worker.store.read() as session:
        plan = reverts.plan(session, claim.request["edit"])
    wanted = [weights_of(attempt, claim.model, number) for number in (plan.head, plan.start)]
    checks, kept = claim.spec(RevertRequest).checks, list(plan.kept.values())
    with opened(attempt, *wanted) as held:
        head, start = (editable(worker, *pair) for pair in zip(held, wanted, strict=True))
        report, patch = revert(head, start, kept, plan.undone, plan.options, checks, attempt.progress)
    stored = worker.store.blobs.put(patch.to_bytes()) if patch and patch.names else None
    with attempt.committing() as (session, job):
        reverts.commit(session, job, plan, report, stored)
