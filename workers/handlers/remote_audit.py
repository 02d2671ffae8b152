from collections.abc import Sequence
from contextlib import ExitStack

from factpatch.app.endpoints import named
from factpatch.app.schemas.audits import FactVerdict
from factpatch.app.schemas.common import split_ref
from factpatch.app.store import audits
from factpatch.models.audit.features.endpoint import Reply
from factpatch.models.audit.remote import audit_remote
from factpatch.models.probes.wordings import Wording
from factpatch.models.specs.audits import AuditSpec
from factpatch.workers.attempt import Attempt
from factpatch.workers.endpoints import connected
from factpatch.workers.supplies import examined, opened, weights_of


def run(attempt: Attempt) -> None:
    """The ledger says nothing here: it describes the open base, not what the endpoint serves."""
    claim = attempt.claim
    endpoint = named(attempt.worker.settings, claim.request["endpoint"], "endpoint")
    named_reference = [split_ref(claim.request["reference"])] if claim.request["reference"] else []
    weights = [weights_of(attempt, *ref) for ref in ((claim.model, claim.revision), *named_reference)]
    with connected(endpoint, attempt.progress) as remote, ExitStack() as holding:
        [base, *references] = holding.enter_context(opened(attempt, *weights))

        def ask(prompts: Sequence[Wording], top: int, tokens: int) -> Sequence[Reply]:
            # The model is let go meanwhile, since this very worker may be what answers at the endpoint.
            holding.close()
            replies = remote.replies(prompts, top, tokens)
            holding.enter_context(opened(attempt, *weights))
            return replies

        spec, reference = claim.spec(AuditSpec), next(iter(references), None)
        report = audit_remote(base, spec, ask, endpoint.top_logprobs, reference, attempt.progress)
    verdicts = [FactVerdict(**dict(finding)) for finding in report.facts]
    with attempt.committing() as (session, job):
        audits.commit(session, job, report, verdicts, examined(base, reference))
