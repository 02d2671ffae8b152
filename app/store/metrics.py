"""The store's state for Prometheus. Every gateway reports the same."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from factpatch.app.schemas.common import LANES
from factpatch.app.store import workers
from factpatch.app.store.db import Store
from factpatch.app.store.jobs import is_active
from factpatch.app.store.tables import JobCountRow, JobRow, ModelRow, RevisionRow, now


class StoreCollector(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> list[GaugeMetricFamily]:
        with self._store.read() as session:
            return [*_of_jobs(session), *_of_models(session)]


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"factpatch_{name}", meaning, labels=labels)


def _of_jobs(session: Session) -> Iterator[GaugeMetricFamily]:
    jobs = _gauge("jobs", "Stored jobs", "kind", "status")
    groups = (JobRow.kind, JobRow.status)
    active = select(*groups, func.count()).where(is_active).group_by(*groups)
    ended = select(JobCountRow.kind, JobCountRow.status, JobCountRow.count)
    for kind, status, count in session.execute(active.union_all(ended)):
        jobs.add_metric([kind, status], count)
    waiting = _gauge("oldest_queued_seconds", "The age of the lane's oldest queued job", "lane")
    alive = _gauge("workers", "Live workers", "lane")
    for lane in LANES:
        oldest = session.scalar(select(func.min(JobRow.created_at)).filter_by(status="queued", lane=lane))
        waiting.add_metric([lane], (now() - oldest).total_seconds() if oldest else 0)
        alive.add_metric([lane], len(workers.live(session, lane)))
    yield from (jobs, waiting, alive)


def _of_models(session: Session) -> Iterator[GaugeMetricFamily]:
    number = _gauge("head", "The newest revision", "model")
    facts = _gauge("facts", "The ledger at the head", "model", "status")
    perplexity = _gauge("base_perplexity", "The head's perplexity, as a multiple of the base's", "model")
    is_head = (ModelRow.name == RevisionRow.model) & (ModelRow.head == RevisionRow.number)
    for head in session.scalars(
        select(RevisionRow).join(ModelRow, is_head).where(ModelRow.retired_at.is_(None))
    ):
        number.add_metric([head.model], head.number)
        for status, count in head.health["facts"].items():
            facts.add_metric([head.model, status], count)
        if head.health["base_perplexity"] is not None:
            perplexity.add_metric([head.model], head.health["base_perplexity"])
    yield from (number, facts, perplexity)
