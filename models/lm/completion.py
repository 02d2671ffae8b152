"""Greedy completions of users' prompts and chats."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from factpatch.models.lm.generation import Job, generate
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.patch import Patch
from factpatch.models.lm.tokenizer import Message
from factpatch.models.specs.base import Refusal


@dataclass(frozen=True)
class Completion:
    text: str
    finish_reason: Literal["stop", "length"]
    prompt_tokens: int
    completion_tokens: int


def complete(
    lm: LanguageModel,
    patches: Sequence[Patch],
    prompts: Sequence[str | Sequence[Message]],
    *,
    max_tokens: int,
    stop: Sequence[str] = (),
) -> list[Completion]:
    """A completion ends at a stop string, at the model's own end, at `max_tokens` or with the context."""
    lm.weights.set(patches)
    rows = [_encode(lm, prompt) for prompt in prompts]

    def read(row: list[int], tokens: list[int]) -> Completion:
        text = lm.tokenizer.text_after(row, tokens)
        cuts = [text.index(string) for string in stop if string and string in text]
        stopped = bool(cuts) or not lm.tokenizer.stops.isdisjoint(tokens)
        return Completion(
            text[: min(cuts, default=None)], "stop" if stopped else "length", len(row), len(tokens)
        )

    def has_stopped(row: list[int], tokens: list[int]) -> bool:
        return read(row, tokens).finish_reason == "stop"

    if max_tokens == 0:
        return [read(row, []) for row in rows]
    jobs = [Job(row, max_tokens, until=partial(has_stopped, row) if stop else None) for row in rows]
    return [read(row, tokens) for row, tokens in zip(rows, generate(lm, jobs), strict=True)]


def _encode(lm: LanguageModel, prompt: str | Sequence[Message]) -> list[int]:
    field = "prompt" if isinstance(prompt, str) else "messages"
    tokens = (lm.tokenizer.plain(prompt) if isinstance(prompt, str) else lm.tokenizer.chat(prompt)).tokens
    if not tokens:
        raise Refusal("empty-prompt", "The prompt is empty. Give some text.", field=field)
    lm.check_length(len(tokens), "The prompt", field)
    return tokens
