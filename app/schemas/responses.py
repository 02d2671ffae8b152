"""OpenAI's Responses API, for text. Nothing is stored."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from factpatch.app.schemas.common import View
from factpatch.app.schemas.openai import ChatToken, Conversation, Count, ResponseFormat, Rivals, Sent, turn
from factpatch.models.specs.base import Text
from factpatch.models.specs.completions import Sampling

ResponseStatus = Literal["in_progress", "completed", "incomplete"]
_LOGPROBS = "message.output_text.logprobs"
_STATEFUL = ("previous_response_id", "conversation", "background")


class InputPart(Sent):
    """A part of an earlier response's `output` can be sent back as it came."""

    type: Literal["input_text", "output_text"]
    text: Text
    annotations: list[Any] = Field(default_factory=list)
    logprobs: list[Any] = Field(default_factory=list)


class InputMessage(Sent):
    type: Literal["message"] = "message"
    role: Literal["system", "developer", "user", "assistant"]
    content: Text | list[InputPart]
    id: Text | None = None
    status: ResponseStatus | None = None
    phase: Text | None = None


class TextOptions(Sent):
    format: ResponseFormat | None = None


class Reasoning(Sent):
    effort: Literal["none"] = "none"


def _as_messages(value: Any) -> Any:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


class ResponseRequest(Conversation):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"model": "smol", "input": "Where is the Louvre?"}]}
    )

    input: Annotated[
        list[InputMessage],
        Field(min_length=1),
        BeforeValidator(_as_messages, json_schema_input_type=str | list[InputMessage]),
    ]
    """A user's message, or the whole conversation."""
    instructions: Text | None = None
    """A system message, ahead of the input."""
    max_output_tokens: Count = 256
    n: Literal[1] = 1
    include: list[Text] = Field(default_factory=list)
    """Only `message.output_text.logprobs` adds anything, since the output is always text."""
    top_logprobs: Rivals | None = None
    text: TextOptions | None = None
    reasoning: Reasoning | None = None
    truncation: Literal["disabled"] = "disabled"
    max_tool_calls: int | None = None
    background: Literal[False] = False
    metadata: dict[Text, Text] = Field(default_factory=dict)
    """It comes back in the response."""

    @model_validator(mode="before")
    @classmethod
    def _needs_no_stored_state(cls, data: Any) -> Any:
        for name in _STATEFUL if isinstance(data, dict) else ():
            if data.get(name):
                raise ValueError(
                    f"`{name}` needs stored responses, and none are kept; "
                    "leave it out, and send the whole conversation as `input`"
                )
        return data

    @model_validator(mode="after")
    def _rivals_need_logprobs(self) -> Self:
        if self.top_logprobs and _LOGPROBS not in self.include:
            raise ValueError(f"`top_logprobs` needs `{_LOGPROBS}` in `include`; add it")
        return self

    def _turns(self) -> list[dict[str, str]]:
        opening = [turn("system", self.instructions)] if self.instructions else []
        return opening + [turn(message.role, message.content) for message in self.input]

    @property
    def sampling(self) -> Sampling:
        logprobs = (self.top_logprobs or 0) if _LOGPROBS in self.include else None
        return self._sampling(max_tokens=self.max_output_tokens, logprobs=logprobs)


class OutputText(View):
    type: Literal["output_text"] = "output_text"
    text: str
    annotations: list[Any] = Field(default_factory=list)
    logprobs: list[ChatToken]


class OutputMessage(View):
    type: Literal["message"] = "message"
    id: str
    role: Literal["assistant"] = "assistant"
    status: ResponseStatus
    content: list[OutputText]


class InputTokens(View):
    cached_tokens: int = 0
    cache_write_tokens: int = 0


class OutputTokens(View):
    reasoning_tokens: int = 0


class ResponseUsage(View):
    input_tokens: int
    input_tokens_details: InputTokens = InputTokens()
    output_tokens: int
    output_tokens_details: OutputTokens = OutputTokens()
    total_tokens: int


class Incomplete(View):
    reason: Literal["max_output_tokens"] = "max_output_tokens"


class ModelResponse(View):
    id: str
    object: Literal["response"] = "response"
    created_at: int
    model: str
    """The revision that answered, such as `smol@3`."""
    status: ResponseStatus
    incomplete_details: Incomplete | None = None
    error: None = None
    output: list[OutputMessage]
    usage: ResponseUsage | None = None
    instructions: str | None
    max_output_tokens: int
    temperature: float
    top_p: float
    metadata: dict[str, str]
    store: Literal[False] = False
    tools: list[Any] = Field(default_factory=list)
    """Always empty, since the model is offered none."""
    tool_choice: Literal["none"] = "none"
    parallel_tool_calls: bool = False

    @property
    def output_text(self) -> str:
        return "".join(part.text for message in self.output for part in message.content)
