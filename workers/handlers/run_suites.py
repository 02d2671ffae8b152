from factpatch.app.schemas.suites import TestRequest
from factpatch.app.store import suites
from factpatch.models.verify.suites import Exam
from factpatch.workers.attempt import Attempt
from factpatch.workers.supplies import opened, weights_of


def run(attempt: Attempt) -> None:
    weights = weights_of(attempt, attempt.claim.model, attempt.claim.revision)
    with opened(attempt, weights) as [revision]:
        reports = [
            Exam(revision.supplies.suite(name), attempt.progress).take(revision)
            for name in attempt.claim.spec(TestRequest).suites
        ]
    with attempt.committing() as (session, job):
        suites.commit(session, job, weights.revision, reports)
