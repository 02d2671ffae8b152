"""Progress bars for a job, and for the jobs that it waits for."""

import time
from typing import Any, TypeVar

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column

from factpatch.app.cli.display import err, plain
from factpatch.app.client import Client
from factpatch.app.schemas.jobs import Job

Result = TypeVar("Result")
_SECONDS_BETWEEN_LINES = 30


def follow(client: Client, job: Job[Result]) -> Result:
    """Returns the job's result. Without a terminal, each new stage is a line, and a long one several."""
    sentence = TextColumn("{task.description}", markup=False, table_column=Column(ratio=1, overflow="fold"))
    columns = BarColumn(bar_width=20), TaskProgressColumn(), TimeElapsedColumn(), sentence
    shown_at: dict[tuple[str, str | None], float] = {}

    def watch(current: Job[Any]) -> None:
        chain = [current]
        while needed := chain[-1].waiting_for:
            chain.append(client.job(needed))
        step = chain[-1].progress
        done, total = (step.share or step.done / step.total, 1) if step and step.total else (0, None)
        bars.update(bar, description=plain(chain[-1].message).plain, completed=done, total=total)
        for each in chain:
            stage = each.id, each.progress.stage if each.progress else None
            lasting = each.waiting_for and each.seconds_left is not None
            if stage not in shown_at:
                due = lasting or not err.is_terminal
            else:
                long = time.monotonic() - shown_at[stage] >= _SECONDS_BETWEEN_LINES
                due = long and each.status == "running" and not err.is_terminal
            if due:
                shown_at[stage] = time.monotonic()
                err.print(plain(each.message, "dim"), soft_wrap=True)

    # Drawing takes CPU from a worker on the same machine.
    bars = Progress(
        *columns, console=err, transient=True, expand=True, refresh_per_second=2, disable=not err.is_terminal
    )
    with bars:
        bar = bars.add_task("", total=None)
        try:
            return client.wait(job, watch)
        except KeyboardInterrupt:
            err.print(
                plain(f"Job {job.id} is kept. `factpatch jobs cancel {job.id}` ends it."), soft_wrap=True
            )
            raise
