"""The model-written sets in `sets/`, as facts and the questions that are asked after they are written."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from factpatch.models.lm.generation import Decoding, generate
from factpatch.models.lm.model import LanguageModel
from factpatch.models.specs.facts import Fact
from factpatch.models.specs.text import has_phrase

SETS = Path(__file__).parent / "sets"
_CORRECTION_FORMS = ("prompt", "reworded", "reworded", "lower case", "keywords", "second turn")


class Asked(NamedTuple):
    kind: str
    subject: str | None
    turns: tuple[str, ...]
    """The last is the question."""
    new: str | None = None
    """The target, where the question asks for an edited fact."""
    old: tuple[str, ...] = ()
    """The true answer's spellings, where there is one."""
    templated: bool = True
    """Whether the product has templates for the edited relation."""


def read(name: str) -> dict[str, Any]:
    return tomllib.loads((SETS / f"{name}.toml").read_text("utf-8"))


def known(split: str) -> tuple[list[Fact], list[Asked]]:
    table, facts, asked = read(f"known-{split}"), [], []
    for subject, answers in table["subjects"].items():
        edited, target = answers.pop("edit")
        templated = edited not in table["missing"]
        for relation, answer in answers.items():
            prompts = [text.replace("{}", subject) for text in table["wordings"][relation]]
            old = tuple(answer.split("|"))
            if relation == edited:
                facts.append(Fact(prompt=prompts[0], subject=subject, target=target))
                asked += [Asked("reworded", subject, (p,), target, old, templated) for p in prompts[1:]]
            else:
                asked += [Asked("other fact", subject, (p,), None, old, templated) for p in prompts]
    return facts, asked


def corrections(split: str) -> tuple[list[Fact], list[Asked]]:
    table, facts, asked = read(f"corrections-{split}"), [], []
    for subject, targets in table["subjects"].items():
        like = targets.pop("like")
        opening = tuple(turn.replace("{}", subject) for turn in table["opening"])
        for relation, target in targets.items():
            templates = table["wordings"][relation]
            facts.append(Fact(prompt=templates[0].replace("{}", subject), subject=subject, target=target))
            for form, template in list(zip(_CORRECTION_FORMS, templates, strict=True))[1:]:
                text = template.replace("{}", subject)
                turns = (*opening, text) if form == "second turn" else (text,)
                turns = (text.lower(),) if form == "lower case" else turns
                asked.append(Asked(form, subject, turns, target, (), relation not in table["missing"]))
            asked.append(Asked("look-alike", subject, (templates[0].replace("{}", like),)))
        others = [row[0] for relation, row in table["wordings"].items() if relation not in targets]
        unedited = [*table["unedited"], *others[len(asked) % 3 :: 3]]
        asked += [Asked("same subject", subject, (text.replace("{}", subject),)) for text in unedited]
    return facts, asked + [Asked("unrelated", None, (text,)) for text in table["unrelated"]]


def answers(lm: LanguageModel, asked: Sequence[Asked], *, chat: bool = False, tokens: int = 6) -> list[str]:
    """Greedy. A reply in a chat may take 32 tokens."""
    prompts = [
        lm.tokenizer.question(each.turns[-1], None, each.turns[:-1])
        if chat
        else lm.tokenizer.plain(each.turns[-1])
        for each in asked
    ]
    jobs = [Decoding(prompt.tokens, 32 if chat else tokens) for prompt in prompts]
    return [
        lm.tokenizer.text_after(job.prompt, row) for job, row in zip(jobs, generate(lm, jobs), strict=True)
    ]


def is_true(asked: Asked, answer: str) -> bool:
    return any(has_phrase(answer, old) for old in asked.old)
