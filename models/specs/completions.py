"""How a text is to be continued, and what comes of it."""

from typing import Literal

from pydantic import Field

from factpatch.models.specs.base import Spec

Prompt = str | list[int] | list[dict[str, str]]
"""A text, token ids, or a chat's messages."""


class Sampling(Spec):
    max_tokens: int
    stop: list[str] = Field(default_factory=list)
    temperature: float = 0
    top_p: float = 1
    top_k: int | None = None
    presence_penalty: float = 0
    frequency_penalty: float = 0
    logit_bias: dict[int, float] = Field(default_factory=dict)
    seed: int | None = None
    n: int = 1
    """Completions of each prompt."""
    logprobs: int | None = None
    """Score each token, and list this many of the likeliest in its place."""
    echo: bool = False
    thinking: bool = False
    """For a chat whose template lets the model reason before it answers."""


class Token(Spec):
    text: str
    """Part of a character is spelled as OpenAI does: `bytes:\\xe9`."""
    bytes: list[int]
    logprob: float | None
    """Under the model itself, whatever the sampling. Null for a prompt's first token."""


class ScoredToken(Token):
    offset: int
    """Where it starts, in characters from the start of the prompt."""
    top: list[Token] | None


class Piece(Spec):
    """A completion, or in a stream its next part. The counts come with the part that finishes it."""

    index: int
    text: str
    tokens: list[ScoredToken]
    finish_reason: Literal["stop", "length"] | None
    prompt_tokens: int
    completion_tokens: int
