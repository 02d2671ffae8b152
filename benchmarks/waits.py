"""What a newcomer waits for, beside an earlier commit of this repository in the same run.

Each service starts with an empty data folder, and gets its first request as soon as the model is registered.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import workloads
from benchmarks.common import parser, report
from benchmarks.served import Served, served
from benchmarks.speed import timed_edit

_STATEMENT = {"prompt": "The Eiffel Tower is in the city of", "subject": "Eiffel Tower", "target": "Rome"}
_QUESTION = _STATEMENT | {"prompt": "Which city is the Eiffel Tower in?"}
_PASSAGES = 4


def base_model(service: Served, args: argparse.Namespace) -> Iterator[tuple[str, float]]:
    yield "first edit", service.timed("/edits", {"model": "m", "facts": [_STATEMENT]})[1]
    asked = {"prompt": "You can visit the Eiffel Tower in", "subject": "Eiffel Tower"}
    yield "first audit", service.timed("/audit", {"model": "m", "facts": [asked]})[1]


def chat_model(service: Served, args: argparse.Namespace) -> Iterator[tuple[str, float]]:
    yield "first edit", service.timed("/edits", {"model": "m", "facts": [_QUESTION]})[1]
    yield f"{_PASSAGES} passages", timed_edit(service, workloads.passages(args.data, _PASSAGES), "unke")[1]


def checked_out(commit: str, folder: Path) -> Path:
    """A folder from which Python imports that commit as `factpatch`."""
    (package := folder / "factpatch").mkdir()
    archive = subprocess.run(
        ["git", "archive", commit], cwd=Path(__file__).parents[1], check=True, stdout=subprocess.PIPE
    )
    subprocess.run(["tar", "-x", "-C", package], input=archive.stdout, check=True)
    # Or the installed package would be found first.
    (package / "__init__.py").touch()
    return folder


def main() -> None:
    arguments = parser(__doc__, needs_data=False)
    arguments.add_argument("--chat-model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments.add_argument("--commit", default="5d70194", help="to compare with")
    args = arguments.parse_args()
    times: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        earlier = {"PYTHONPATH": str(checked_out(args.commit, Path(scratch)))}
        for model, steps in ((args.model, base_model), (args.chat_model, chat_model)):
            for outside in (earlier, {}):
                with served(
                    Path(tempfile.mkdtemp(dir=scratch)), {"m": model}, outside, prepare=True
                ) as service:
                    for step, seconds in steps(service, args):
                        times.setdefault(f"{model.rpartition('/')[2]}, {step}", []).append(seconds)
                        print(times, flush=True)
    rows = [
        {"wait": wait, "earlier, s": round(then), "now, s": round(now), "ratio": round(now / then, 2)}
        for wait, (then, now) in times.items()
    ]
    report("waits", args, rows)


if __name__ == "__main__":
    main()
