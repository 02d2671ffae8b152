"""OpenAI's protocol, as far as greedy decoding goes."""

import time
import uuid
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, PositiveInt

from factpatch.app.schemas.common import ModelRef, View
from factpatch.app.schemas.relay import Prompt
from factpatch.models.specs.base import Spec, Text


def _only(neutral: object) -> AfterValidator:
    """Clients often send a parameter at the value that changes nothing. Any other is refused."""

    def check(value: object) -> object:
        if value is not None and value != neutral:
            raise ValueError(f"only {str(neutral).lower()} is supported; send that, or leave it out")
        return value

    return AfterValidator(check)


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Words = Annotated[Text, Field(min_length=1)]
OneOrMore = Annotated[list[Words], BeforeValidator(_as_list, json_schema_input_type=str | list[str])]


class _Request(Spec):
    model: ModelRef
    max_tokens: PositiveInt | None = None
    stop: OneOrMore | None = None
    temperature: Annotated[float | None, _only(0)] = None
    """Decoding is greedy."""
    top_p: Annotated[float | None, _only(1)] = None
    n: Annotated[int | None, _only(1)] = None
    presence_penalty: Annotated[float | None, _only(0)] = None
    frequency_penalty: Annotated[float | None, _only(0)] = None
    stream: Annotated[bool | None, _only(False)] = None
    seed: int | None = None
    """Greedy decoding gives the same text for every seed."""
    user: Text | None = None


class CompletionRequest(_Request):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"model": "gpt2@1", "prompt": "The Eiffel Tower is in the city of", "max_tokens": 8}]
        }
    )

    prompt: Annotated[OneOrMore, Field(min_length=1)]
    echo: Annotated[bool | None, _only(False)] = None

    @property
    def prompts(self) -> list[Prompt]:
        return list(self.prompt)

    @property
    def most_tokens(self) -> int:
        return self.max_tokens or 16


class Message(Spec):
    role: Literal["system", "user", "assistant"]
    content: Text


class ChatRequest(_Request):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"model": "smol", "messages": [{"role": "user", "content": "Where is the Louvre?"}]}]
        }
    )

    messages: Annotated[list[Message], Field(min_length=1)]
    max_completion_tokens: PositiveInt | None = None

    @property
    def prompts(self) -> list[Prompt]:
        return [[message.model_dump() for message in self.messages]]

    @property
    def most_tokens(self) -> int:
        return self.max_completion_tokens or self.max_tokens or 256


class Usage(View):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class _Choice(View):
    index: int
    finish_reason: Literal["stop", "length"]
    logprobs: None = None


class TextChoice(_Choice):
    text: str


class Reply(View):
    role: Literal["assistant"] = "assistant"
    content: str


class ChatChoice(_Choice):
    message: Reply


class _Completion(View):
    id: str = Field(default_factory=lambda: f"cmpl-{uuid.uuid4().hex}")
    created: int = Field(default_factory=lambda: int(time.time()))
    model: str
    """The revision that answered, such as `gpt2@3`."""
    usage: Usage


class TextCompletion(_Completion):
    object: Literal["text_completion"] = "text_completion"
    choices: list[TextChoice]


class ChatCompletion(_Completion):
    object: Literal["chat.completion"] = "chat.completion"
    choices: list[ChatChoice]


class ListedModel(View):
    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "factpatch"


class ModelList(View):
    object: Literal["list"] = "list"
    data: list[ListedModel]


class OpenAIError(View):
    message: str
    type: Literal["invalid_request_error", "server_error"]
    param: str | None
    code: str


class OpenAIErrorReply(View):
    error: OpenAIError
