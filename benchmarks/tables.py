"""Draws the tables of docs/benchmarks.md from the committed files in `figures/`.

Each NAME that is given first takes the last run in `results/NAME.jsonl` into `figures/NAME.json`, in place of
an earlier run of the same command. The page shows that file between `<!--figures:NAME-->` and `<!--end-->`.

Beside its `runs`, a file may have `columns`, from the rows' keys to the page's headings, and `only`, from a
key to the values of the rows to show. Without them the page shows everything.
"""

import argparse
import json
import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

FIGURES = Path(__file__).parent / "figures"
RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"
Row = Mapping[str, Any]
_SLOT = re.compile(r"(<!--figures:([\w-]+)-->\n).*?(<!--end-->)", re.DOTALL)


def table(rows: Sequence[Row], columns: Mapping[str, str] | None = None) -> str:
    columns = columns or {key: key for row in rows for key in row}
    cells = [["" if row.get(key) is None else str(row[key]) for key in columns] for row in rows]
    head, *body = ("| " + " | ".join(line) + " |" for line in (columns.values(), *cells))
    return "\n".join([head, "|" + "---|" * len(columns), *body])


def keep(name: str, results: Path = RESULTS, figures: Path = FIGURES) -> None:
    """The log's arguments stay out, since they name local folders."""
    last = json.loads((results / f"{name}.jsonl").read_text("utf-8").splitlines()[-1])
    file = figures / f"{name}.json"
    figure = json.loads(file.read_text("utf-8")) if file.exists() else {"runs": []}
    runs = {run["command"]: run for run in figure["runs"]}
    runs[last["command"]] = {key: last[key] for key in ("command", "machine", "rows")}
    figure["runs"] = list(runs.values())
    file.write_text(json.dumps(figure, indent=1, ensure_ascii=False) + "\n", "utf-8")


def _drawn(file: Path) -> str:
    figure = json.loads(file.read_text("utf-8"))
    rows = [row for run in figure["runs"] for row in run["rows"]]
    columns, only = figure.get("columns", {}), figure.get("only", {})
    if unknown := [key for key in [*columns, *only] if not any(key in row for row in rows)]:
        raise ValueError(f"{file.name} selects by {unknown}, which none of its rows has")
    shown = [row for row in rows if all(row.get(key) in values for key, values in only.items())]
    sources = [
        "- " + "".join(f"`{run['command']}`, " for run in runs) + f"on {machine}"
        for machine, runs in groupby(figure["runs"], lambda run: run["machine"])
    ]
    return "\n".join(["", table(shown, columns), "", *sources, "", ""])


def redrawn(page: str, figures: Path = FIGURES) -> str:
    return _SLOT.sub(lambda slot: slot[1] + _drawn(figures / f"{slot[2]}.json") + slot[3], page)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("names", nargs="*", metavar="NAME")
    names = arguments.parse_args().names
    if missing := [name for name in names if not (RESULTS / f"{name}.jsonl").exists()]:
        arguments.error(f"{RESULTS} has no run of {', '.join(missing)}; run the benchmark first")
    for name in names:
        keep(name)
    PAGE.write_text(redrawn(PAGE.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main()
