"""Whether facts reach llama.cpp's server, and whether an export's own count of them is right.

The facts are 36 corrections, asked in a chat, and 14 statements. `--gguf` is the base in Q4_K_M.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import httpx

from benchmarks import reach_sets
from benchmarks.common import Row, open_model, parser, report
from factpatch.models.editing.edit import edit
from factpatch.models.export.run import Exporter
from factpatch.models.history import merged
from factpatch.models.lm.forms import example_of
from factpatch.models.local import LocalSupplies
from factpatch.models.revision import Revision
from factpatch.models.specs.edits import Checks, EditSpec
from factpatch.models.specs.exports import GGUF_ADAPTER, PATCHED_GGUF, ExportedFact
from factpatch.models.specs.facts import Fact
from factpatch.models.verify.matching import gives
from tests.llama_cpp import llama_server

FACTS = 50


def facts_of(split: str) -> list[Fact]:
    if split == "tuning":
        return [*reach_sets.corrections(split)[0], *reach_sets.known(split)[0]][:FACTS]
    rows = reach_sets.read("served-test")["facts"]
    return [Fact(prompt=prompt, subject=subject, target=target) for prompt, subject, target in rows]


def answer(url: str, fact: ExportedFact, tokens: int) -> str:
    chat = fact.form == "chat"
    asked = {"messages": [{"role": "user", "content": fact.prompt}]} if chat else {"prompt": fact.prompt}
    route = f"{url}/v1/{'chat/' * chat}completions"
    reply = httpx.post(
        route, json=asked | {"temperature": 0, "max_tokens": tokens}, timeout=None, trust_env=False
    )
    [choice] = reply.raise_for_status().json()["choices"]
    return choice["message"]["content"] if chat else choice["text"]


def served(revision: Revision, facts: Sequence[ExportedFact], args: argparse.Namespace) -> Iterator[Row]:
    # One more token shows whether the target's last word has ended.
    room = {fact: len(example_of(revision.lm, fact).labels) + 1 for fact in facts}
    for name, adapter in {"gguf": None, "gguf-lora": merged(revision.patches)}.items():
        with tempfile.TemporaryDirectory() as scratch:
            began, file = time.process_time(), Path(scratch, GGUF_ADAPTER if adapter else PATCHED_GGUF)
            proof = Exporter(revision, facts, file.parent).gguf(args.gguf, adapter).proof
            assert proof and proof.base_perplexity
            seconds = time.process_time() - began
            with llama_server(*(["-m", args.gguf, "--lora", file] if adapter else ["-m", file])) as url:
                said = {fact: answer(url, fact, room[fact]) for fact in facts}
            right = {fact for fact in facts if gives(said[fact], fact.target, Checks().rouge_l)}
            for fact in facts if args.show else ():
                print(
                    "held  " if fact in right else "MISSED", f"{fact.prompt} → {fact.target}: {said[fact]!r}"
                )
            yield {
                "export": name,
                "the export says": proof.held,
                "llama-server gives": len(right),
                "perplexity": round(proof.base_perplexity, 3),
                "MB": round(file.stat().st_size / 1e6),
                "CPU seconds": round(seconds),
            }


def measured(supplies: LocalSupplies, args: argparse.Namespace) -> Iterator[Row]:
    """Facts that the edit missed count as lost, too."""
    spec = EditSpec(facts=facts_of(args.split), method=args.method, checks=Checks(rounding=args.rounding))
    result, patch = edit(supplies.revision(), spec)
    if patch is None:
        raise SystemExit(result.reason)
    revision = supplies.after(supplies.revision(), result, patch)
    facts = [ExportedFact(**dict(fact.written())) for fact in result.facts]
    made = {"editor": ", ".join(result.options), "facts": len(facts), "hold": result.counts.held}
    assert result.reach
    made |= {
        "rounding": args.rounding or "none",
        "other answers stay": round(100 * result.reach.unchanged.share, 1),
    }
    yield from (made | row for row in served(revision, facts, args))


def main() -> None:
    arguments = parser(__doc__, "HuggingFaceTB/SmolLM2-135M-Instruct", needs_data=False)
    arguments.add_argument("--gguf", type=Path, default=Path("base.gguf"), help="the model as a GGUF file")
    arguments.add_argument("--split", choices=["tuning", "test"], default="test")
    arguments.add_argument("--method", default="auto")
    arguments.add_argument("--rounding", help="the rounding that the edit is proved under")
    arguments.add_argument("--show", action="store_true", help="print the server's answers")
    args = arguments.parse_args()
    report("llama-cpp", args, list(measured(open_model(args), args)))


if __name__ == "__main__":
    main()
