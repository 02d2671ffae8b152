"""The short form of benchmarks/faults.py, and proof that its checks notice what they look for."""

from copy import deepcopy

import pytest
from sqlalchemy import delete, func, select, update

from factpatch.app.store import jobs, lineage
from factpatch.app.store.tables import FactRow, JobRow, LedgerRow, RevisionRow
from factpatch.workers.worker import Worker
from tests.service import fault_checks, fault_run
from tests.service.cluster import FAULTS, open_cluster


@pytest.fixture(scope="module")
def ran(tmp_path_factory, checkpoints):
    with open_cluster(tmp_path_factory.mktemp("faults"), checkpoints) as cluster:
        record = fault_run.run(cluster, checkpoints / "a/tiny", jobs=24, rounds=1, seed=0)
        found = fault_checks.check(cluster, record)
        cluster.stop_processes()
        yield cluster, record, found


@pytest.fixture
def session(ran):
    """What a test does to the records is never committed."""
    with ran[0].store.read() as session:
        yield session


def test_every_job_ends_once_the_chain_verifies_and_the_ledger_matches_the_weights(ran):
    _, record, found = ran
    assert {name: violations for name, violations in found.items() if violations} == {}
    assert len(record.seen) == len(record.accepted) >= 24
    assert record.faults.keys() == {fault.__name__ for fault in FAULTS}
    assert record.caught["kill_worker"] + record.caught["freeze_worker"] > 0


def first_edit(session):
    return jobs.get(session, lineage.row(session, fault_run.MODELS[0], 1).job)


def test_a_job_that_ends_twice_or_never_or_is_lost_is_noticed(ran, session):
    record, job = ran[1], first_edit(session)
    lost = deepcopy(record)
    lost.accepted["lost"] = "lost"
    assert list(fault_checks.ends_once(session, lost)) == ["The stored jobs are not the accepted ones."]
    for status in ("succeeded", "running"):
        jobs.move(session, job, status)
        assert f"Job {job.id} is {status}" in next(fault_checks.ends_once(session, record))


def test_a_revision_that_no_job_reports_is_noticed(session):
    session.execute(update(JobRow).filter_by(id=first_edit(session).id).values(result=None))
    assert len(list(fault_checks.follows_the_jobs(session))) == 1


@pytest.mark.parametrize(("harm", "cause"), [("patch", "says ' Paris"), ("ledger", "has keys for")])
def test_a_ledger_that_differs_from_the_weights_is_noticed(ran, session, harm, cause):
    model = fault_run.MODELS[0]
    if harm == "patch":
        session.execute(update(RevisionRow).filter_by(model=model, number=1).values(tail=[]))
    else:
        first = select(func.min(FactRow.seq)).filter_by(model=model).scalar_subquery()
        session.execute(delete(LedgerRow).where(LedgerRow.fact == first))
    found = fault_checks.ledger_matches_the_weights(session, Worker(ran[0].settings, ran[0].store, None))
    assert any(f"{model}@1" in violation and cause in violation for violation in found)
