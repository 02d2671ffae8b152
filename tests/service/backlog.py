"""A store with many ended jobs, copied from real ones, and the work that must not grow with them."""

import itertools
import uuid
from datetime import timedelta

from sqlalchemy import func, insert, literal, select, update

from factpatch.app.schemas.common import LANES
from factpatch.app.store import claims, sweeper
from factpatch.app.store.tables import JobCountRow, JobRow, now
from tests.service.api import UNGATED, fact, ok
from tests.tiny import KNOWN

BUSY, QUIET = "busy", "quiet"
_JOBS = JobRow.__table__
_COPIED = [column for column in _JOBS.columns if column.name not in ("seq", "id")]


def begin(site, checkpoint):
    """Real jobs of two models. Only those of one are copied, so the other's lie at the very bottom."""
    for name in (QUIET, BUSY):
        site.finish(site.api.register(name, checkpoint))
    site.edit(BUSY, checks=UNGATED)
    site.edit(BUSY, *(fact(country, "Oslo") for country in KNOWN), checks=UNGATED)
    site.api.rollback(BUSY, 0)
    site.api.cancel(site.api.edit(BUSY))


def grow(store, total, at_once=1000):
    """Copies those jobs until `total` are stored. The copies are old, and their events have been pruned."""
    with store.transition() as session:
        stored, last = session.execute(select(func.count(), func.max(JobRow.seq))).one()
        real = select(*_COPIED).where(JobRow.model == BUSY, JobRow.kind.in_(["edit", "rollback"]))
        originals = session.execute(real.where(JobRow.finished_at.is_not(None)).limit(4)).mappings().all()
        long_ago = dict.fromkeys(["created_at", "started_at", "finished_at"], now() - timedelta(days=100))
        missing = total - stored
        first = itertools.islice(itertools.cycle(originals), min(at_once, missing))
        session.execute(insert(_JOBS), [{**row, **long_ago, "id": uuid.uuid4().hex} for row in first])
        for done in range(at_once, missing, at_once):
            id = func.substr(JobRow.id, 1, 24).concat(literal(f"{done:08x}"))
            copies = select(id, *_COPIED).where(JobRow.seq > last).order_by(JobRow.seq)
            limited = copies.limit(min(at_once, missing - done))
            session.execute(insert(_JOBS).from_select(["id", *_COPIED], limited))
        alike = (JobRow.kind == JobCountRow.kind, JobRow.status == JobCountRow.status)
        session.execute(
            update(JobCountRow).values(count=select(func.count()).where(*alike).scalar_subquery())
        )


def hot_work(api, store, queued):
    """By name. `queued` is the id of a queued edit."""

    def get(path, **params):
        return lambda: api.get(path, params=params).raise_for_status()

    def look_for_work():
        with store.read() as session:
            claims.has_work(session, claims.Taker("any", LANES))

    filters = {
        "model": [BUSY, QUIET],
        "kind": ["edit", "register"],
        "status": ["succeeded", "queued", "failed"],
    }
    lists = {}
    for values in itertools.product(*([None, *each] for each in filters.values())):
        chosen = {name: value for name, value in zip(filters, values, strict=True) if value}
        lists["jobs" + "".join(f" {n}={v}" for n, v in chosen.items())] = get("/jobs", limit=5, **chosen)
    return lists | {
        "the oldest page": get("/jobs", cursor=5),
        "a queued job's place": get(f"/jobs/{queued}"),
        "models": get("/models"),
        "metrics": get("/metrics"),
        "submit and cancel": lambda: api.cancel(ok(api.post_edit(BUSY))),
        "a worker's look for work": look_for_work,
        "the sweeper": lambda: sweeper.sweep(store),
        "pruning": lambda: sweeper.prune_events(store, days=30),
    }
