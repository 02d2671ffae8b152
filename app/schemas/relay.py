"""What the gateway and an interactive worker say to each other."""

from typing import Literal

from factpatch.app.schemas.common import View

PATH = "/complete"
Prompt = str | list[dict[str, str]]


class Question(View):
    model: str
    revision: int
    prompts: list[Prompt]
    max_tokens: int
    stop: list[str]

    @property
    def ref(self) -> str:
        return f"{self.model}@{self.revision}"


class Answer(View):
    text: str
    finish_reason: Literal["stop", "length"]
    prompt_tokens: int
    completion_tokens: int
