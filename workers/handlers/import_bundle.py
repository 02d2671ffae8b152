from factpatch.app.store import imports
from factpatch.app.store.ledger import Entered
from factpatch.models.export.bundle import check_bundle
from factpatch.models.specs.exports import ExportedFact
from factpatch.workers.attempt import Attempt
from factpatch.workers.supplies import opened, weights_of


def run(attempt: Attempt) -> None:
    request = attempt.claim.request
    facts = [ExportedFact(**fact) for fact in request["facts"]]
    content = attempt.worker.store.blobs.get(request["patch"])
    with opened(attempt, weights_of(attempt, attempt.claim.model, 0)) as [base]:
        held, base_perplexity = check_bundle(base, content, facts, attempt.progress)
    entered = [Entered(fact, fact.ref, holds) for fact, holds in zip(facts, held, strict=True)]
    with attempt.committing() as (session, job):
        imports.commit(session, job, entered, base_perplexity)
