"""The gateway under load: 100 clients polling with 1,000 and with 100,000 jobs stored, the other frequent
queries at both sizes, and completions during a long edit.

The stored jobs are copies of real ones of a tiny model. The two sizes take turns, so that both meet the
same machine. The exit code is 1 if a request fails, or if p99 is more than twice as long with more jobs.
"""

import argparse
import asyncio
import math
import random
import re
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sqlalchemy import select, text

from benchmarks.common import Row, report
from benchmarks.served import served
from factpatch.app.store.db import Store
from factpatch.app.store.tables import JobRow
from tests.service import backlog, servers
from tests.service.api import ENDLESS, UNGATED, Api
from tests.service.site import open_site
from tests.tiny import save_tiny

QUEUED = 10
PAGE_SHARE = 0.15
MOST_RATIO = 2


@dataclass
class Side:
    api: Api
    store: Store
    ids: Sequence[str]
    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    errors: int = 0


@contextmanager
def side(folder: Path, checkpoint: Path, jobs: int, database_url: str | None) -> Iterator[Side]:
    with open_site(folder, checkpoint.parent, database_url=database_url) as site:
        backlog.begin(site, checkpoint)
        backlog.grow(site.store, jobs - QUEUED)
        for _ in range(QUEUED):
            site.api.edit(backlog.BUSY)
    with site.store.write() as session:
        ids = session.scalars(select(JobRow.id).order_by(JobRow.seq)).all()
        if database_url:
            # What autovacuum would do within a minute.
            session.execute(text("ANALYZE"))
    with served(folder, workers=0, database_url=database_url or "") as service, Api(service.url) as api:
        yield Side(api, site.store, ids)
    site.store.engine.dispose()


async def poll(side: Side, seconds: float, rng: random.Random) -> None:
    """One client, which asks once a second. Bare HTTP leaves the CPU to the gateway."""
    url, began = side.api.base_url, time.monotonic()
    reader, writer = await asyncio.open_connection(url.host, url.port)
    for turn in range(round(seconds)):
        await asyncio.sleep(began + turn + rng.random() - time.monotonic())
        kind, path = (
            ("page", "/jobs") if rng.random() < PAGE_SHARE else ("job", f"/jobs/{rng.choice(side.ids)}")
        )
        sent = time.monotonic()
        writer.write(f"GET {path} HTTP/1.1\r\nHost: {url.host}\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        side.seconds[kind].append(time.monotonic() - sent)
        side.errors += not head.startswith(b"HTTP/1.1 200")
    writer.close()


async def crowd(side: Side, clients: int, seconds: float, rng: random.Random) -> None:
    """Beside those who poll, one client submits and cancels an edit each second."""

    async def write() -> None:
        for _ in range(round(seconds)):
            cancelled = asyncio.to_thread(lambda: side.api.cancel(side.api.edit(backlog.BUSY)))
            await asyncio.gather(cancelled, asyncio.sleep(1))

    await asyncio.gather(write(), *(poll(side, seconds, rng) for _ in range(clients)))


def milliseconds(seconds: Sequence[float], share: float) -> float:
    return round(1000 * sorted(seconds)[math.ceil(share * len(seconds)) - 1], 1)


def polling(database: str, few: Side, many: Side, args: argparse.Namespace) -> Iterator[Row]:
    for each in (few, many):
        asyncio.run(crowd(each, args.clients, 1, random.Random(0)))
        each.seconds.clear()
    for turn in range(args.turns):
        for each in (few, many)[:: 1 if turn % 2 else -1]:
            asyncio.run(crowd(each, args.clients, 2, random.Random(turn)))
    for kind, name in (("job", "one job"), ("page", "a page of 100")):
        row: dict[str, Any] = {"database": database, "request": name, "each side": len(few.seconds[kind])}
        for label, share in (("p50", 0.5), ("p99", 0.99)):
            row |= {f"{label} ms, {len(s.ids):,}": milliseconds(s.seconds[kind], share) for s in (few, many)}
        ratio = milliseconds(many.seconds[kind], 0.99) / milliseconds(few.seconds[kind], 0.99)
        yield row | {"p99 ratio": round(ratio, 2), "errors": few.errors + many.errors}


def queries(database: str, few: Side, many: Side) -> Iterator[Row]:
    """The fastest of seven tries. Of all the filters of the job list, the one that grows most is shown."""
    sides = [backlog.hot_work(each.api, each.store, each.ids[-1]) for each in (few, many)]
    best = {name: [math.inf, math.inf] for name in sides[0]}
    for name in [*best] * 7:
        for index, work in enumerate(sides):
            began = time.monotonic()
            work[name]()
            best[name][index] = min(best[name][index], 1000 * (time.monotonic() - began))
    lists = [name for name in best if name.startswith("jobs")]
    worst = max(lists, key=lambda name: best[name][1] / best[name][0])
    for name in [worst, *(name for name in best if name not in lists)]:
        times = {f"ms, {len(s.ids):,}": round(ms, 1) for s, ms in zip((few, many), best[name], strict=True)}
        yield {"database": database, "work": name, **times, "ratio": round(best[name][1] / best[name][0], 2)}


def completions(folder: Path, checkpoint: Path) -> Iterator[Row]:
    def timed() -> float:
        began = time.monotonic()
        api.ask("m")
        return time.monotonic() - began

    with served(folder, {"m": checkpoint}, threads=1) as service, Api(service.url) as api:
        api.ended(api.edit("m", checks=UNGATED))
        api.ask("m")
        seconds: dict[str, list[float]] = {"idle": [], "during an edit": []}
        for _ in range(4):
            seconds["idle"] += [timed() for _ in range(25)]
            job = api.underway(api.edit("m", **ENDLESS))
            seconds["during an edit"] += [timed() for _ in range(25)]
            assert api.cancel(job)["status"] == "running", "the edit ended too early"
            api.ended(job)
    for when, found in seconds.items():
        yield {
            "completions": when,
            "answered": len(found),
            "median ms": round(1000 * statistics.median(found), 1),
            "slowest ms": milliseconds(found, 1),
        }


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--jobs", type=int, nargs=2, default=[1000, 100_000])
    arguments.add_argument("--clients", type=int, default=100)
    arguments.add_argument("--turns", type=int, default=20, help="of two seconds, for each side")
    parts = ["sqlite", "postgresql", "completions"]
    arguments.add_argument("--parts", nargs="+", choices=parts, default=parts)
    args = arguments.parse_args()
    polled: list[Row] = []
    asked: list[Row] = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        checkpoint = save_tiny(folder / "tiny")
        for database in [part for part in args.parts if part != "completions"]:
            with ExitStack() as stack:
                server = stack.enter_context(servers.postgres_server()) if database == "postgresql" else None
                sides = [
                    stack.enter_context(
                        side(folder / f"{database}-{n}", checkpoint, n, server and server.new_database())
                    )
                    for n in args.jobs
                ]
                asked += queries(database, *sides)
                polled += polling(database, *sides, args)
        answered = list(completions(folder / "served", checkpoint)) if "completions" in args.parts else []
    for name, rows in (("load", polled), ("load-queries", asked), ("load-completions", answered)):
        if rows:
            report(name, args, rows)
    sys.exit(any(row["errors"] or row["p99 ratio"] > MOST_RATIO for row in polled))


if __name__ == "__main__":
    main()
