"""2 gateways and 3 workers edit a tiny real model, while processes are killed and frozen and servers fail.

It starts PostgreSQL and Redis itself, and exits with 1 if a check fails. The tests run a short form.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.common import report
from factpatch.app.store import claims, jobs
from factpatch.app.store.tables import JobRow
from tests.service import fault_checks, fault_run
from tests.service.cluster import open_cluster
from tests.tiny import save_tiny


def drop_the_fence() -> None:
    """A worker that wakes up then takes its job to be its own still."""
    claims.held = lambda session, claim: jobs.locked(session, JobRow.id == claim.job)[0]


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--jobs", type=int, default=240, help="the fewest to send")
    arguments.add_argument("--rounds", type=int, default=5, help="how often each kind of fault strikes")
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--without-fence", action="store_true", help="break the workers, to see it fail")
    args = arguments.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, began = Path(name), time.monotonic()
        checkpoint = save_tiny(folder / "tiny")
        with open_cluster(folder / "data", folder, drop_the_fence if args.without_fence else None) as cluster:
            record = fault_run.run(cluster, checkpoint, jobs=args.jobs, rounds=args.rounds, seed=args.seed)
            seconds, found = time.monotonic() - began, fault_checks.check(cluster, record)
    ended = record.seen.values()
    endings = Counter(job["error"]["code"] if job["error"] else job["status"] for job in ended)
    figures = {
        "jobs accepted": len(record.accepted),
        **{f"ended as {ending}": count for ending, count in endings.most_common()},
        "jobs tried more than once": sum(job["attempts"] > 1 for job in ended),
        "revisions made": sum(
            job["kind"] != "export" and bool((job["result"] or {}).get("revision")) for job in ended
        ),
        "answers compared": len(record.served),
        "requests sent again": record.retries,
        **{
            f"{name} (during a job)": f"{n} ({record.caught[name]})"
            for name, n in sorted(record.faults.items())
        },
        "seconds": round(seconds),
        **{f"violations: {name}": len(violations) for name, violations in found.items()},
    }
    report("faults", args, [{"figure": name, "value": value} for name, value in figures.items()])
    for violations in found.values():
        print(*violations[:10], sep="\n", end="\n" if violations else "")
    sys.exit(any(found.values()))


if __name__ == "__main__":
    main()
