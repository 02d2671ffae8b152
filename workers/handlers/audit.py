from factpatch.app.schemas.common import split_ref
from factpatch.app.store import audits, ledger
from factpatch.models.audit.run import audit
from factpatch.models.specs.audits import AuditSpec
from factpatch.workers.attempt import Attempt
from factpatch.workers.evidence import Ledger
from factpatch.workers.handlers import remote_audit
from factpatch.workers.supplies import examined, opened, weights_of


def run(attempt: Attempt) -> None:
    if attempt.claim.request["endpoint"] is not None:
        remote_audit.run(attempt)
        return
    request, spec = attempt.claim.request, attempt.claim.spec(AuditSpec)
    audited = weights_of(attempt, attempt.claim.model, attempt.claim.revision)
    compared = [weights_of(attempt, *split_ref(request["reference"]))] if request["reference"] else []
    with opened(attempt, audited, *compared) as [revision, *references]:
        reference = revision if any(map(audited.is_same, compared)) else next(iter(references), None)
        report = audit(revision, spec, reference, attempt.progress)
        files = examined(revision, reference)
    with attempt.worker.store.read() as session:
        known = Ledger(
            ledger.standing(session, audited.model, audited.revision) if request["use_ledger"] else ()
        )
    verdicts = [known.judge(finding) for finding in report.facts]
    with attempt.committing() as (session, job):
        audits.commit(session, job, report, verdicts, files)
