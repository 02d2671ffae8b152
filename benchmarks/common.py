"""What every benchmark does first and last."""

import argparse
import json
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from benchmarks.tables import RESULTS, Row, table
from factpatch.models.lm import loading
from factpatch.models.lm.devices import configure, cpu_has_bfloat16
from factpatch.models.local import LocalSupplies
from factpatch.models.versions import versions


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
    made.add_argument("--forward", choices=["packed", "plain"], help="in place of the model's own pass")
    return made


def open_model(args: argparse.Namespace) -> LocalSupplies:
    configure()
    folder = Path(args.model) if Path(args.model).is_dir() else loading.download(args.model)
    return LocalSupplies(loading.load(folder, forward=vars(args).get("forward")), args.cache)


def percent(values: Sequence[float]) -> float | None:
    return round(100 * sum(values) / len(values), 1) if values else None


def _command() -> str:
    """What follows `python -m benchmarks.`, without the flags that name local folders."""
    folders = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in ("--data", "--cache"):
        folders.add_argument(flag)
    return shlex.join([Path(sys.argv[0]).stem, *folders.parse_known_args()[1]])


def _machine() -> str:
    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    threads, name = torch.get_num_threads(), torch.cpu.get_capabilities()["cpu_name"]
    return f"{threads} thread{'s' * (threads > 1)} of {name}" + " with native bfloat16" * cpu_has_bfloat16()


def report(name: str, args: argparse.Namespace, rows: Sequence[Row]) -> None:
    """Print a table, and append the run to `results/NAME.jsonl`, from which `tables.py` can keep it."""
    print(table(rows), flush=True)
    run = {"command": _command(), "machine": _machine(), "arguments": vars(args), "versions": versions()}
    RESULTS.mkdir(exist_ok=True)
    with (RESULTS / f"{name}.jsonl").open("a", encoding="utf-8") as file:
        print(json.dumps(run | {"rows": rows}, default=str), file=file)
