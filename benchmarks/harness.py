"""lm-evaluation-harness through the service, against its `hf` back end. It needs `lm-eval[api]`."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import lm_eval

from factpatch.app.client import Client
from factpatch.app.service import running
from factpatch.app.settings import Settings
from tests.tiny import KNOWN, save_tiny

TOLERANCE = 1e-3


def tasks(folder: Path) -> list[dict[str, Any]]:
    cities = [*dict.fromkeys(KNOWN.values()), "São Paulo"]
    records = [
        {
            "prompt": f"The capital of {country} is",
            "choices": cities,
            "gold": cities.index(city),
            "city": city,
        }
        for country, city in KNOWN.items()
    ]
    (data := folder / "capitals.jsonl").write_text("\n".join(map(json.dumps, records)), "utf-8")
    shared = {
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}, "cache_dir": str(folder / "cache")},
        "test_split": "test",
        "doc_to_text": "prompt",
    }
    choose = {"output_type": "multiple_choice", "doc_to_choice": "choices", "doc_to_target": "gold"}
    say = {
        "output_type": "generate_until",
        "doc_to_target": "city",
        "generation_kwargs": {"until": ["."], "max_gen_toks": 8, "do_sample": False},
    }
    return [
        shared | choose | {"task": "choose", "metric_list": [{"metric": "acc"}]},
        shared | say | {"task": "say", "metric_list": [{"metric": "exact_match"}]},
    ]


def responses(folder: Path, back_end: str, **arguments: Any) -> dict[str, list[Any]]:
    done = lm_eval.simple_evaluate(
        back_end, arguments, tasks=tasks(folder), batch_size=8, device="cpu", bootstrap_iters=0
    )
    return {
        task: [each for s in samples for each in s["filtered_resps"]]
        for task, samples in done["samples"].items()
    }


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--model", help="a hub name or a folder; by default a tiny model of the tests")
    arguments.add_argument("--architecture", default="gpt2", help="of the tiny model")
    args = arguments.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        source = args.model or str(save_tiny(folder / "tiny", args.architecture))
        own = responses(folder, "hf", pretrained=source, dtype="float32")
        settings = Settings(
            data_dir=folder / "data", port=0, workers=1, model=[f"m={source}"], dtype="float32"
        )
        with running(settings) as url, Client(url) as client:
            client.wait(client.job(client.model("m").job))
            address = {"base_url": f"{url}/v1/completions", "model": "m@0"}
            served = responses(folder, "local-completions", **address, tokenizer=source, max_length=256)
    pairs = list(zip(own["choose"], served["choose"], strict=True))
    gap = max(abs(first[0] - second[0]) for first, second in pairs)
    flags = sum(first[1] == second[1] for first, second in pairs)
    texts = sum(first == second for first, second in zip(own["say"], served["say"], strict=True))
    print(f"{len(pairs)} log-likelihoods differ by at most {gap:.1e}.")
    print(f"{flags} of {len(pairs)} greedy flags agree; {sum(first[1] for first, _ in pairs)} are true.")
    print(f"{texts} of {len(own['say'])} generated texts agree.")
    sys.exit(gap > TOLERANCE or flags < len(pairs) or texts < len(own["say"]))


if __name__ == "__main__":
    main()
