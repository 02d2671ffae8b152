"""Runs everything once on a random model of an 8B Llama's shape, and notes times and peak memory.

It downloads nothing. A random model knows no facts, so this says nothing of how well they are edited.
"""

import argparse
import resource
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from benchmarks.common import report
from benchmarks.tables import Row
from factpatch.models.audit.run import audit
from factpatch.models.editing.edit import edit
from factpatch.models.editors.registry import EDITORS
from factpatch.models.lm.devices import choose_device, configure
from factpatch.models.lm.model import LanguageModel
from factpatch.models.local import LocalSupplies
from factpatch.models.probes import lines, probes
from factpatch.models.serving.completion import complete
from factpatch.models.specs.audits import AuditSpec
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.edits import NO_GATES, EditSpec
from factpatch.models.specs.facts import Fact, Query
from factpatch.models.specs.needs import DetectorNeed, HypernetworkNeed

_ROOT = Path(__file__).parent.parent


@dataclass(frozen=True)
class Size:
    shape: dict[str, int]
    facts: int
    long_prompt: int
    training_steps: int
    options: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By editor. With none, ROME and MEMIT wait for a calibration, as they do for a user."""


def _shape(depth: int, width: int, keys: int, heads: int, vocabulary: int) -> dict[str, int]:
    return {
        "num_hidden_layers": depth,
        "hidden_size": width,
        "intermediate_size": keys,
        "num_attention_heads": heads,
        "num_key_value_heads": max(2, heads // 4),
        "vocab_size": vocabulary,
        "max_position_embeddings": 16_384,
    }


_BRIEF = {"preservation": 20, "clamp": 1, "steps": 2}
SIZES = {
    "8b": Size(_shape(32, 4096, 14_336, 32, 128_256), facts=8, long_prompt=8000, training_steps=10),
    "tiny": Size(
        _shape(2, 32, 128, 4, 1024),
        facts=2,
        long_prompt=300,
        training_steps=1,
        options={
            "rome": _BRIEF | {"layer": 0},
            "memit": _BRIEF | {"layers": [0]},
            "unke": {"block_steps": 2},
            "lora": {"epochs": 2},
            "finetune": {"epochs": 2},
        },
    ),
}


def random_model(size: Size, device: torch.device) -> LanguageModel:
    """Its tokenizer is trained on the probe set, so that prompts have about their real lengths."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size.shape["vocab_size"],
        special_tokens=["<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = [text.replace("{}", p.subject) for p in probes() for text in p.relation.statements]
    backend.train_from_iterator([*texts, *lines("openings"), *lines("lead-ins")], trainer)
    config = AutoConfig.for_model("llama", **size.shape, bos_token_id=0, eos_token_id=0)
    torch.manual_seed(0)
    with device:
        dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
        model = AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    return LanguageModel(model, PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|end|>"))


class Check:
    def __init__(self, size: Size, device: torch.device) -> None:
        self._size, self._device = size, device
        distinct = list({probe.subject: probe for probe in probes("recall")}.values())[: size.facts]
        self._facts = [
            Fact(prompt=p.relation.statements[0].replace("{}", p.subject), subject=p.subject, target="Lisbon")
            for p in distinct
        ]

    def steps(self) -> Iterator[tuple[str, Callable[[], None]]]:
        if self._device.type == "cuda":
            yield "CUDA tests", self._tests
        yield "build the model", self._build
        yield "64 completions", self._complete
        yield f"a prompt of {self._size.long_prompt:,} tokens", self._long_prompt
        for method in EDITORS:
            yield f"{method}, with its artifacts", partial(self._edit, method)
            yield f"{method} again", partial(self._edit, method)
        yield "audit", self._audit

    def _tests(self) -> None:
        command = [sys.executable, "-m", "pytest", "-q", "-n", "4", "-m", "cuda", "tests/library"]
        subprocess.run(command, cwd=_ROOT, check=True)

    def _build(self) -> None:
        self._supplies = LocalSupplies(random_model(self._size, self._device))
        self._edited = self._supplies.revision()
        if self._supplies.lm.forward_pass != "packed":
            raise RuntimeError("The packed pass does not give transformers' logits here.")

    def _complete(self) -> None:
        complete(self._supplies.lm, [], list(lines("openings")[:64]), max_tokens=32)

    def _long_prompt(self) -> None:
        tokens = [1 + index % 255 for index in range(self._size.long_prompt)]
        complete(self._supplies.lm, [], [tokens], max_tokens=8)

    def _edit(self, method: str) -> None:
        supplies, options = self._supplies, {"retries": 0, **self._size.options.get(method, {})}
        if EDITORS[method].needs_training:
            need = HypernetworkNeed(method=method, steps=self._size.training_steps)
            supplies.get(need)
            options["hypernetwork"] = supplies.id(need)
        spec = EditSpec(facts=self._facts, method=method, options=options, checks=NO_GATES)
        verdict, patch = edit(supplies.revision(), spec)
        if patch is None:
            raise RuntimeError(verdict.reason)
        if method == "memit":
            self._edited = supplies.after(supplies.revision(), verdict, patch)

    def _audit(self) -> None:
        need = DetectorNeed(editors=["unke"], top_k=10)
        self._supplies.get(need)
        asked = [Query(prompt=fact.prompt, subject=fact.subject) for fact in self._facts]
        spec = AuditSpec(facts=asked, detector_id=self._supplies.id(need))
        audit(self._edited, spec, self._supplies.revision())

    def run(self) -> Iterator[Row]:
        """A step that fails does not stop the others, so that one run shows all that needs mending."""
        on_gpu = self._device.type == "cuda"
        for name, step in self.steps():
            start, outcome = time.perf_counter(), "passed"
            if on_gpu:
                torch.cuda.reset_peak_memory_stats(self._device)
            try:
                step()
                if on_gpu:
                    torch.cuda.synchronize(self._device)
            except Exception as error:
                traceback.print_exc()
                outcome = f"FAILED: {type(error).__name__}"
            yield {
                "step": name,
                "outcome": outcome,
                "seconds": round(time.perf_counter() - start, 1),
                "GPU peak, GiB": round(torch.cuda.max_memory_allocated(self._device) / 2**30, 1)
                if on_gpu
                else None,
                "main memory so far, GiB": round(
                    resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 1
                ),
            }
            # As a worker does between jobs.
            for artifact in self._supplies.artifacts.values() if hasattr(self, "_supplies") else ():
                artifact.forget_derived()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="8b")
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    try:
        device = choose_device(args.device)
    except Refusal as refusal:
        parser.error(refusal.message)
    configure()
    rows = []
    for row in Check(SIZES[args.size], device).run():
        print(*row.values(), file=sys.stderr)
        rows.append(row)
    report("gpu_check", args, rows)
    return int(any(row["outcome"] != "passed" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
