"""What the service adds to a job: the time from request to reply, less the library's own call.

The job is an edit of one fact that is committed, on a warm worker. So what is counted is HTTP, the queue,
the wake-ups, opening the revision, storing the patch and the commit. The model is a tiny real one by default.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from benchmarks.common import report
from benchmarks.served import UNGATED, Served, scaled_out, served, variables
from factpatch.app.schemas.edits import EditRequest
from factpatch.app.settings import Settings
from factpatch.workers import process
from factpatch.workers.handlers import edit as handler
from tests.service import servers
from tests.tiny import EASY, save_tiny

_WARM_UP = 3
_FOLLOW_SECONDS = 10


def timed_worker() -> None:
    """An ordinary worker that also prints when each call of the library began and ended."""
    edit = handler.edit

    def timed(*arguments: Any) -> Any:
        began, result = time.monotonic(), edit(*arguments)
        print(began, time.monotonic(), flush=True)
        return result

    handler.edit = timed
    process.run(Settings())


@contextmanager
def _running(folder: Path, source: str, scaled: bool) -> Iterator[tuple[Served, IO[str]]]:
    command = [sys.executable, "-c", "from benchmarks.overhead import timed_worker; timed_worker()"]
    with scaled_out() if scaled else nullcontext({}) as shared:
        settings = shared | {"workers": 0, "model": f"m={source}", "lanes": "batch"}
        environment = os.environ | variables(folder, **settings)
        with (
            served(folder, **settings) as service,
            servers.process(command, env=environment, stdout=subprocess.PIPE) as worker,
        ):
            yield service, worker.stdout


def _parts(service: Served, clock: IO[str], request: Mapping[str, Any]) -> tuple[float, float]:
    """Seconds before and after the library's call. Processes of one host share the monotonic clock."""
    sent = time.monotonic()
    job, seconds = service.timed("/edits", request)
    assert job["result"]["outcome"] == "applied", job["result"]["reason"]
    began, ended = map(float, clock.readline().split())
    return began - sent, sent + seconds - ended


def _following(service: Served, request: Mapping[str, Any]) -> float:
    """The share of a core that the gateway uses while a client follows a job as the commands do."""
    endless = request["options"] | {"steps": 10_000, "stop_loss": 0}
    job = service.edit(EditRequest(**request | {"options": endless}))
    began, used = time.monotonic(), service.cpu_seconds()

    def watch(_: object) -> None:
        if time.monotonic() > began + _FOLLOW_SECONDS:
            raise TimeoutError

    try:
        service.wait(job, watch)
    except TimeoutError:
        service.cancel(job.id)
    return (service.cpu_seconds() - used) / (time.monotonic() - began)


def measure(
    folder: Path, source: str | None = None, *, scaled: bool = False, jobs: int = 30
) -> dict[str, object]:
    """One row of the table. `folder` is the data folder; `source` a hub name or a checkpoint's folder."""
    how = {"method": "rome", "options": {}} if source else EASY
    source = source or str(save_tiny(folder / "tiny"))
    fact = {"prompt": "The capital of France is", "subject": "France"}
    requests = [
        how | {"model": "m", "checks": UNGATED, "facts": [fact | {"target": ("Rome", "Oslo")[index % 2]}]}
        for index in range(_WARM_UP + jobs)
    ]
    with _running(folder, source, scaled) as (service, clock):
        parts = []
        for request in requests:
            parts.append(_parts(service, clock, request))
            # The worker must be asleep again, or its wake-up would go unmeasured.
            time.sleep(0.15 + len(parts) % 7 / 100)
        share = _following(service, requests[0])
    before, after = ([1000 * seconds for seconds in side] for side in zip(*parts[_WARM_UP:], strict=True))
    added = [first + second for first, second in zip(before, after, strict=True)]
    return {
        "deployment": "PostgreSQL and Redis" if scaled else "embedded",
        "added, median ms": round(statistics.median(added), 1),
        "added, least ms": round(min(added), 1),
        "added, p90 ms": round(statistics.quantiles(added, n=10)[-1], 1),
        "before the edit, ms": round(statistics.median(before), 1),
        "after it, ms": round(statistics.median(after), 1),
        "gateway while followed, % of a core": round(100 * share, 1),
    }


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--model", help="a hub name or a folder; by default a tiny model of the tests")
    arguments.add_argument("--jobs", type=int, default=30)
    arguments.add_argument("--only", choices=["embedded", "scaled"])
    args = arguments.parse_args()
    rows = []
    for way in [args.only] if args.only else ["embedded", "scaled"]:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(Path(folder), args.model, scaled=way == "scaled", jobs=args.jobs))
    report("overhead", args, rows)


if __name__ == "__main__":
    main()
