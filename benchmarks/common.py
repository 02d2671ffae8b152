"""What every benchmark does first and last."""

import argparse
import json
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from factpatch.models.lm import loading
from factpatch.models.lm.devices import configure, cpu_has_bfloat16
from factpatch.models.local import LocalSupplies
from factpatch.models.versions import versions

RESULTS = Path(__file__).parent / "results"
Row = Mapping[str, Any]


def parser(
    description: str | None, model: str = "openai-community/gpt2", *, needs_data: bool = True
) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    made.add_argument("--data", type=Path, required=needs_data, help="the folder of benchmark files")
    made.add_argument("--model", default=model, help="a hub name or a folder")
    made.add_argument(
        "--cache", type=Path, default=RESULTS / "artifacts", help="keeps statistics and the like"
    )
    made.add_argument(
        "--start", type=int, default=0, help="the first record; tune on later ones than you report"
    )
    return made


def open_model(args: argparse.Namespace) -> LocalSupplies:
    configure()
    folder = Path(args.model) if Path(args.model).is_dir() else loading.download(args.model)
    return LocalSupplies(loading.load(folder), args.cache)


def percent(values: Sequence[float]) -> float | None:
    return round(100 * sum(values) / len(values), 1) if values else None


def report(name: str, args: argparse.Namespace, rows: Sequence[Row]) -> None:
    """Print a Markdown table, and append the rows to `results/NAME.jsonl` with how they were made."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    cells = [["" if row.get(column) is None else str(row[column]) for column in columns] for row in rows]
    for line in (columns, ["---"] * len(columns), *cells):
        print("| " + " | ".join(line) + " |", flush=True)
    machine = {
        "device": torch.cuda.get_device_name() if torch.cuda.is_available() else platform.machine(),
        "threads": torch.get_num_threads(),
        "native_bfloat16": cpu_has_bfloat16(),
    }
    RESULTS.mkdir(exist_ok=True)
    with (RESULTS / f"{name}.jsonl").open("a", encoding="utf-8") as file:
        run = {"arguments": vars(args), "machine": machine, "versions": versions(), "rows": rows}
        print(json.dumps(run, default=str), file=file)
