"""The public benchmark files, as facts. The folder `--data` holds them in their published formats:

counterfact/{eval,known}.json             Meng et al. 2022
counterfact/train-flat.json               the same, as formatted by EasyEdit
zsre/{eval,train}.json                    Levy et al. 2017, as formatted by Mitchell et al. 2022
unkebench/{eval.json,mmlu-sample.jsonl}   Deng et al. 2024
kebench/{edits,unrelated}.json            Wei et al. 2024
knowedit/wiki-counterfact.json            Zhang et al. 2024
evoke/{main,subject-specificity}.json     Zhang et al. 2025
qaedit/eval.json                          Yang et al. 2025
text/wikitext2-{test,valid}.txt           Merity et al. 2016
"""

import json
from pathlib import Path
from typing import Any

from factpatch.models.specs.facts import Fact
from factpatch.models.specs.text import find_phrase


def _read(path: Path) -> list[dict[str, Any]]:
    return list(json.loads(path.read_text("utf-8")))


def counterfact(data: Path) -> list[Fact]:
    return [
        Fact(
            prompt=(rewrite := record["requested_rewrite"])["prompt"].format(rewrite["subject"]),
            subject=rewrite["subject"],
            target=rewrite["target_new"]["str"],
            previous=rewrite["target_true"]["str"],
            paraphrases=record["paraphrase_prompts"],
            neighbors=record["neighborhood_prompts"],
        )
        for record in _read(data / "counterfact/eval.json")
    ]


def counterfact_training(data: Path) -> list[Fact]:
    return [
        Fact(
            prompt=record["prompt"],
            subject=record["subject"] if find_phrase(record["prompt"], record["subject"]) else None,
            target=record["target_new"],
            previous=record["ground_truth"],
            paraphrases=[record["rephrase_prompt"]],
            neighbors=[record["locality_prompt"]],
        )
        for record in _read(data / "counterfact/train-flat.json")
    ]


def zsre(data: Path, split: str = "eval") -> list[Fact]:
    """The counterfactual answers. Two records have none."""
    return [
        Fact(
            prompt=record["src"],
            subject=record["subject"] if find_phrase(record["src"], record["subject"]) else None,
            target=record["alt"],
            previous=record["answers"][0],
            paraphrases=[record["rephrase"]],
            neighbors=[record["loc"].removeprefix("nq question: ") + "?"],
        )
        for record in _read(data / f"zsre/{split}.json")
        if record["alt"].strip()
    ]


def zsre_training(data: Path) -> list[Fact]:
    return zsre(data, "train")


def kebench(data: Path) -> list[Fact]:
    return [
        Fact(
            prompt=record["first_question"],
            target=record["new_first_answer"],
            previous=record["old_first_answer"],
            paraphrases=[record["paraphrased_question"]],
        )
        for record in _read(data / "kebench/edits.json")
    ]


def unkebench(data: Path) -> list[Fact]:
    return [
        Fact(prompt=record["question"], target=record["answer"], paraphrases=[record["para_question"]])
        for record in _read(data / "unkebench/eval.json")
    ]


def bare(facts: list[Fact]) -> list[Fact]:
    """What an editor is given: nothing that the facts are scored with."""
    return [Fact(prompt=fact.prompt, subject=fact.subject, target=fact.target) for fact in facts]


def known(data: Path) -> list[Fact]:
    """True facts that GPT-2 XL completes rightly."""
    return [
        Fact(
            prompt=record["prompt"],
            subject=record["subject"] if find_phrase(record["prompt"], record["subject"]) else None,
            target=record["attribute"],
        )
        for record in _read(data / "counterfact/known.json")
    ]
