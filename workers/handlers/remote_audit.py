from collections.abc import Sequence
from contextlib import ExitStack

from factpatch.app.endpoints import named
from factpatch.app.schemas.audits import FactVerdict
from factpatch.app.store import audits
from factpatch.models.audit.remote import Reply, audit_remote
from factpatch.models.specs.audits import AuditSpec
from factpatch.workers.attempt import Attempt
from factpatch.workers.endpoints import connected
from factpatch.workers.supplies import examined, opened, weights_of


def run(attempt: Attempt) -> None:
    """The ledger says nothing here: it describes the open base, not what the endpoint serves."""
    claim = attempt.claim
    endpoint = named(attempt.worker.settings, claim.request["endpoint"], "endpoint")
    weights = weights_of(attempt, claim.model, claim.revision)
    with connected(endpoint, attempt.progress) as remote, ExitStack() as holding:
        [base] = holding.enter_context(opened(attempt, weights))

        def ask(prompts: Sequence[str], top: int, tokens: int) -> Sequence[Reply]:
            # The model is let go meanwhile, since this very worker may be what answers at the endpoint.
            holding.close()
            replies = remote.replies(prompts, top, tokens, chat=base.lm.tokenizer.has_chat)
            holding.enter_context(opened(attempt, weights))
            return replies

        report = audit_remote(base, claim.spec(AuditSpec), ask, endpoint.top_logprobs)
    verdicts = [FactVerdict(**dict(finding)) for finding in report.facts]
    with attempt.committing() as (session, job):
        audits.commit(session, job, report, verdicts, examined(base, None))
