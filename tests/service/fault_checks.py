"""What must be true after a fault run. Each check gives a sentence for each thing that is not."""

import threading
from collections import Counter, defaultdict

from sqlalchemy import select

from factpatch.app.schemas.common import split_ref
from factpatch.app.schemas.jobs import ACTIVE
from factpatch.app.store import ledger, lineage, verification
from factpatch.app.store.tables import EventRow, JobCountRow, JobRow, ModelRow, RevisionRow
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.verify.answers import ask
from factpatch.workers.worker import Worker
from tests.service.api import fact

# A job may be overtaken, or be struck three times.
_FAIR_ERRORS = {"rolled-back", "already-undone", "attempts-exhausted"}


def check(cluster, record):
    fresh = Worker(cluster.settings, cluster.store, threading.Event())
    with cluster.store.read() as session:
        found = {
            "ends once": [*ends_once(session, record)],
            "chain": [*follows_the_jobs(session), *verification.verify(cluster.store).faults],
            "ledger": [
                *ledger_matches_the_weights(session, fresh),
                *served_as_stored(session, fresh, record),
            ],
        }
    return found | {"processes": [f"A process exited by itself with {code}." for code in cluster.exits()]}


def ends_once(session, record):
    jobs = {job.id: job for job in session.scalars(select(JobRow))}
    asked = {job.idempotency_key: job.id for job in jobs.values() if not job.implicit}
    if asked != record.accepted or len(asked) != sum(not job.implicit for job in jobs.values()):
        yield "The stored jobs are not the accepted ones."
    events = defaultdict(list)
    for event in session.scalars(select(EventRow).order_by(EventRow.number)):
        events[event.job].append(event)
    for id, job in jobs.items():
        endings = [event.number for event in events[id] if event.status not in ACTIVE]
        if job.status in ACTIVE or endings != [job.events] or len(events[id]) != job.events:
            yield f"Job {id} is {job.status}, and ended at the events {endings} of {job.events}."
        if job.error and job.error["code"] not in _FAIR_ERRORS:
            yield f"Job {id} failed: {job.error['code']}: {job.error['detail']}"
        seen = record.seen.get(id)
        if seen and (seen["status"], seen["result"]) != (job.status, job.result):
            yield f"Job {id} changed after it was seen to have ended."
    counted = {(row.kind, row.status): row.count for row in session.scalars(select(JobCountRow))}
    if counted != Counter((job.kind, job.status) for job in jobs.values()):
        yield "The counts of ended jobs are not those of the jobs."


def follows_the_jobs(session):
    """Each job that says that it made a revision made that one, no other did, and they came in order."""
    for model in session.scalars(select(ModelRow.name)):
        jobs = session.scalars(select(JobRow).filter_by(model=model).order_by(JobRow.seq))
        changing = (job for job in jobs if job.kind in ("edit", "revert", "rollback") and job.result)
        said = [(job.result["revision"], job.id) for job in changing if job.result["revision"]]
        made = select(RevisionRow.number, RevisionRow.job).filter_by(model=model).order_by(RevisionRow.number)
        if said != [tuple(row) for row in session.execute(made)][1:]:
            yield f"The revisions of {model} are not those that its jobs report, in their order."


def ledger_matches_the_weights(session, worker):
    """At every revision, the weights give each active fact, and hold no key of one that is not in force."""
    for model, number in session.execute(select(RevisionRow.model, RevisionRow.number)).all():
        weights, active = lineage.weights(session, model, number), ledger.active(session, model, number)
        patches = worker.loaded.patches(weights, sites=True)
        written = {each for patch in patches for sites in patch.sites for row in sites.facts for each in row}
        standing = {entry.identity for entry in ledger.standing(session, model, number)}
        known = {entry.identity for entry in active}
        if not known <= written <= standing:
            yield f"{weights.ref} has keys for {sorted(written)}, and its ledger has {sorted(standing)}."
        for each, answer in zip(active, _ask(worker, weights, active), strict=True):
            if not answer.holds:
                yield f"{weights.ref} says {answer.text!r} to {each.prompt!r}, not {each.target!r}."


def served_as_stored(session, worker, record):
    """The workers that lived through the faults answered as one does that loads each revision anew."""
    for (ref, country), text in record.served.items():
        weights = lineage.weights(session, *split_ref(ref))
        [answer] = _ask(worker, weights, [WrittenFact(**fact(country), method="memit")])
        if not answer.text.startswith(text):
            yield f"{ref} was served as saying {text!r} of {country}, and says {answer.text!r}."


def _ask(worker, weights, facts):
    with worker.loaded.hold([weights]) as [lm]:
        lm.weights.set(worker.loaded.patches(weights))
        return ask(lm, facts)
