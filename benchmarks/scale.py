"""How a served MEMIT edit grows: with ten times the facts, and with a random model of 3B parameters."""

import argparse
import multiprocessing
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from benchmarks import workloads
from benchmarks.common import Row, parser, report
from benchmarks.served import UNGATED, served
from benchmarks.speed import timed_edit
from factpatch.app.schemas.openai import CompletionRequest

LARGE = LlamaConfig(
    num_hidden_layers=28,
    hidden_size=3072,
    intermediate_size=8192,
    num_attention_heads=24,
    num_key_value_heads=8,
    vocab_size=128_256,
    tie_word_embeddings=True,
)
# With these given, nothing is calibrated.
_BRIEF_MEMIT = {"layers": [3, 4, 5, 6, 7], "preservation": 2000, "clamp": 0.8, "steps": 2, "retries": 0}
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


def _save_large(folder: Path, tokenizer: str) -> None:
    AutoModelForCausalLM.from_config(LARGE, dtype=torch.bfloat16).save_pretrained(folder)
    AutoTokenizer.from_pretrained(tokenizer).save_pretrained(folder)


def larger_model(args: argparse.Namespace) -> Iterator[Row]:
    """From registration to an export, with one worker. It builds the statistics on the way."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, text = Path(scratch) / "large", Path(scratch) / "corpus.txt"
        # In a process of its own, which gives the memory back.
        saver = multiprocessing.get_context("spawn").Process(target=_save_large, args=(folder, args.model))
        saver.start()
        saver.join()
        text.write_text(workloads.corpus(800), "utf-8")
        [fact] = workloads.facts(args.data, 1)
        settings = {"model_roots": scratch, "workers": 1, "dtype": "bfloat16"}
        with served(Path(scratch) / "data", **settings) as service, peak_memory() as peak:

            def step(name: str) -> None:
                print(f"{name}: at most {peak[0] / _GB:.1f} GB so far", flush=True)

            service.timed("/models", {"name": "m", "source": str(folder)})
            step("registered")
            options = _BRIEF_MEMIT | {"corpus": service.upload(text).id}
            result, _ = timed_edit(service, [fact], "memit", options=options, checks=UNGATED)
            step("edited")
            service.complete(CompletionRequest(model="m", prompt=fact.prompt, max_tokens=8))
            step("asked")
            service.timed("/exports", {"model": "m"})
            step("exported")
            repeated = sum(job.attempts - 1 for job in service.jobs())
        weights = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
    statistics = len(result["options"]["memit"]["layers"]) * LARGE.intermediate_size**2 * 4
    yield {
        "parameters, billions": round(weights / 2e9, 1),
        "weights, GB": round(weights / _GB, 1),
        "statistics, GB": round(statistics / _GB, 1),
        "peak, GB": round(peak[0] / _GB, 1),
        "leases lost": repeated,
    }


PARTS = {"facts": ("scale", more_facts), "model": ("scale-model", larger_model)}


def main() -> None:
    arguments = parser(__doc__, needs_data=False)
    arguments.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS)
    args = arguments.parse_args()
    for name, measure in map(PARTS.__getitem__, args.parts):
        report(name, args, list(measure(args)))


if __name__ == "__main__":
    main()
