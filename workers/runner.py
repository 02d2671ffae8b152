"""Claims jobs, runs their handlers, and settles each way in which a handler can stop."""

import logging
from collections.abc import Callable

from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.orm import Session

from factpatch.app import logs
from factpatch.app.errors import DiskFull, Unreachable
from factpatch.app.process import outliving_faults
from factpatch.app.schemas.jobs import JobKind
from factpatch.app.store import builds, claims, jobs, workers
from factpatch.app.store.claims import Claim
from factpatch.app.store.engine import trouble
from factpatch.app.store.tables import JobRow
from factpatch.models.lm.devices import is_device_fault, is_out_of_memory
from factpatch.workers.attempt import Attempt, Interrupted, Settlement
from factpatch.workers.estimates import DoesNotFit
from factpatch.workers.failures import explain
from factpatch.workers.handlers import (
    audit,
    build,
    edit,
    evaluate,
    export,
    import_bundle,
    register,
    revert,
    run_suites,
    scan,
)
from factpatch.workers.supplies import Missing, Unfinished
from factpatch.workers.worker import Worker

log = logging.getLogger(__name__)

_PROBE_SECONDS = 2
HANDLERS: dict[JobKind, Callable[[Attempt], None]] = {
    "register": register.run,
    "edit": edit.run,
    "revert": revert.run,
    "import": import_bundle.run,
    "export": export.run,
    "audit": audit.run,
    "evaluation": evaluate.run,
    "test": run_suites.run,
    "scan": scan.run,
    "detector": build.run,
    "build": build.run,
    "hypernetwork": build.run,
}


def drain(worker: Worker) -> None:
    """Does jobs until there is none for this worker."""
    with outliving_faults():
        while not worker.stopping.is_set() and (claim := _claim(worker)):
            with logs.about(job=claim.job):
                run(Attempt(worker, claim))


def _claim(worker: Worker) -> Claim | None:
    # Looking first keeps an idle worker off SQLite's write lock.
    with worker.store.read() as session:
        if not claims.has_work(session, worker.taker):
            return None
    with worker.store.write() as session:
        return claims.claim(session, worker.taker, worker.lease)


def run(attempt: Attempt) -> None:
    log.info("Job %s (%s) starts", attempt.claim.job, attempt.claim.kind)
    worker, unreachable, out_of_memory = attempt.worker, False, False
    with attempt.watched():
        try:
            HANDLERS[attempt.claim.kind](attempt)
        except Exception as error:
            if is_device_fault(error):
                worker.fault(error)
            attempt.settle(_settlement(error))
            unreachable, out_of_memory = isinstance(error, Unreachable), is_out_of_memory(error)
    # Only now, since the error's traceback holds the work's tensors.
    if out_of_memory:
        worker.loaded.shed()
    worker.loaded.after_job()
    # Or one outage would use up the attempts of every queued job.
    while unreachable and not worker.store.blobs.answers() and not worker.stopping.wait(_PROBE_SECONDS):
        log.warning("Waiting for the artifacts to answer")


def _settlement(error: Exception) -> Settlement:
    def settle(session: Session, job: JobRow) -> None:
        if isinstance(error, Interrupted) or job.cancel_requested:
            claims.release(session, job)
        elif isinstance(error, Missing):
            builds.wait_for_need(session, job, error.need, error.weights)
        elif isinstance(error, Unfinished):
            builds.wait_for_job(session, job, error.job)
        elif isinstance(error, DoesNotFit):
            workers.decline(session, job, error.details)
        elif isinstance(error, Unreachable):
            claims.lose(session, job, f"it failed with: {str(error).rstrip('.')}")
        elif is_device_fault(error):
            claims.lose(session, job, "the device faulted")
        elif _is_outage(error):
            claims.lose(session, job, "the database stopped answering")
        else:
            jobs.fail(session, job, explain(error))

    return settle


def _is_outage(error: Exception) -> bool:
    dropped = isinstance(error, DBAPIError) and error.connection_invalidated
    return dropped or (isinstance(error, OperationalError) and not isinstance(trouble(error), DiskFull))
