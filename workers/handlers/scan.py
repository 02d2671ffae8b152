from factpatch.app.schemas.common import split_ref
from factpatch.app.store import scans
from factpatch.models.audit.scan.run import scan
from factpatch.models.specs.scans import ScanSpec
from factpatch.workers.attempt import Attempt
from factpatch.workers.supplies import opened, weights_of


def run(attempt: Attempt) -> None:
    claim = attempt.claim
    scanned = weights_of(attempt, claim.model, claim.revision)
    compared = weights_of(attempt, *split_ref(claim.request["reference"]))
    with opened(attempt, scanned, compared) as [revision, reference]:
        report = scan(revision, reference, claim.spec(ScanSpec), attempt.progress)
    with attempt.committing() as (session, job):
        scans.commit(session, job, report)
