"""How a served MEMIT edit grows: with ten times the facts, and with a model of GPT-2 XL's size."""

import argparse
import multiprocessing
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

from benchmarks import workloads
from benchmarks.common import Row, parser, report
from benchmarks.served import UNGATED, served
from benchmarks.speed import timed_edit

XL = GPT2Config(n_layer=48, n_embd=1600, n_head=25)
_GB = 1e9


@contextmanager
def peak_memory() -> Iterator[list[int]]:
    """The most that any child process, and so the busy worker, holds meanwhile, read 50 times a second."""
    peak, done = [0], threading.Event()

    def watch(children: list[psutil.Process]) -> None:
        while not done.wait(0.02):
            with suppress(psutil.NoSuchProcess):
                peak[0] = max(peak[0], *(child.memory_info().rss for child in children))

    watcher = threading.Thread(target=watch, args=[psutil.Process().children(recursive=True)])
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()


def more_facts(args: argparse.Namespace) -> Iterator[Row]:
    *facts, spare = workloads.facts(args.data, 1001)
    how = {"options": {"retries": 0}, "checks": UNGATED}
    # Making the statistics would leave its memory in the worker that is measured.
    with served(args.cache / "service", {"m": args.model}) as service:
        timed_edit(service, [spare], "memit", **how)
    with served(args.cache / "service", {"m": args.model}) as service:
        timed_edit(service, [spare], "memit", **how)
        for count in (100, 1000):
            with peak_memory() as peak:
                result, taken = timed_edit(service, facts[:count], "memit", **how)
            figures = {"seconds": round(taken, 1), "peak, GB": round(peak[0] / _GB, 2)}
            yield {"edit": f"{count} facts", **figures, "held": result["counts"]["held"]}


def _save_xl(folder: Path, tokenizer: str) -> None:
    GPT2LMHeadModel(XL).save_pretrained(folder)
    AutoTokenizer.from_pretrained(tokenizer).save_pretrained(folder)


def larger_model(args: argparse.Namespace) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, text = Path(scratch) / "xl", Path(scratch) / "corpus.txt"
        # In a process of its own, which gives the memory back.
        saver = multiprocessing.get_context("spawn").Process(target=_save_xl, args=(folder, args.model))
        saver.start()
        saver.join()
        text.write_text(workloads.corpus(700), "utf-8")
        with served(Path(scratch) / "data", {"m": folder}, model_roots=scratch) as service:
            options = {"corpus": service.upload(text).id}
            with peak_memory() as peak:
                result, taken = timed_edit(
                    service, workloads.facts(args.data, 1), "memit", options=options, checks=UNGATED
                )
        weights = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
    statistics = len(result["options"]["memit"]["statistics"]["layers"]) * (4 * XL.n_embd) ** 2 * 4
    yield {
        "edit": "one fact in a random GPT-2 XL, with its statistics",
        "seconds": round(taken, 1),
        "peak, GB": round(peak[0] / _GB, 2),
        "held": result["counts"]["held"],
        "weights, GB": round(weights / _GB, 2),
        "statistics, GB": round(statistics / _GB, 2),
    }


PARTS = {"facts": more_facts, "model": larger_model}


def main() -> None:
    arguments = parser(__doc__, needs_data=False)
    arguments.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS)
    args = arguments.parse_args()
    report("scale", args, [row for part in args.parts for row in PARTS[part](args)])


if __name__ == "__main__":
    main()
