"""OpenAI's protocol."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Protocol, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, StrictInt, model_validator

from factpatch.app.schemas.common import ModelRef, View
from factpatch.models.specs.base import Spec, Text
from factpatch.models.specs.completions import Prompt, Sampling

MOST_COMPLETIONS = 2048
LONGEST_PROMPT = 10**6
Count = Annotated[int, Field(ge=1, le=10**6)]
Rivals = Annotated[StrictInt, Field(ge=0, le=1000)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
FinishReason = Literal["stop", "length"]


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_prompts(value: Any) -> Any:
    one = isinstance(value, str) or (isinstance(value, list) and value and isinstance(value[0], int))
    return [value] if one else value


def _readable(prompt: str | list[int]) -> str | list[int]:
    if not prompt:
        raise ValueError("is empty; give some text or token ids")
    _check_length(len(prompt))
    return prompt


def _check_length(length: int) -> None:
    """Only a worker knows the model's context, and it would take minutes to tokenise the longest body."""
    if length > LONGEST_PROMPT:
        raise ValueError(f"a prompt has {length:,} characters or ids, and may have {LONGEST_PROMPT:,}")


def _unforced(choice: str | dict[str, Any]) -> str | dict[str, Any]:
    # A choice among `allowed_tools` has a mode, which chat nests and responses do not.
    allowed = choice.get("allowed_tools", choice) if isinstance(choice, dict) else None
    if (allowed.get("mode") if isinstance(allowed, dict) else choice) not in ("auto", "none"):
        raise ValueError("the model answers in text, and cannot be made to call a tool; give auto or none")
    return choice


def _no_calls(calls: list[Any]) -> list[Any]:
    if calls:
        raise ValueError("the model reads only text; leave out the turns that call tools")
    return calls


class _Part(Protocol):
    @property
    def text(self) -> str: ...


def turn(role: str, content: str | Sequence[_Part]) -> dict[str, str]:
    """A message as a chat template takes it."""
    text = content if isinstance(content, str) else "\n".join(part.text for part in content)
    return {"role": "system" if role == "developer" else role, "content": text}


Stops = Annotated[
    list[Annotated[Text, Field(max_length=256)]],
    Field(max_length=64),
    BeforeValidator(_as_list, json_schema_input_type=str | list[str]),
]
Prompts = Annotated[
    list[Annotated[Text | list[StrictInt], AfterValidator(_readable)]],
    Field(min_length=1),
    BeforeValidator(_as_prompts, json_schema_input_type=str | list[str] | list[int] | list[list[int]]),
]


class Sent(Spec):
    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        """Clients send null for what they leave to the default, or do not use."""
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


class StreamOptions(Sent):
    include_usage: bool = False
    include_obfuscation: bool = False


class _Request(Sent):
    model: ModelRef
    stop: Stops = Field(default_factory=list)
    temperature: Annotated[float, Field(ge=0, le=2)] = 0
    """By default decoding is greedy, as when an edit is verified."""
    top_p: Annotated[float, Field(ge=0, le=1)] = 1
    top_k: Annotated[int, Field(ge=-1, le=10**6)] | None = None
    """0 and -1 turn it off."""
    n: Annotated[int, Field(ge=1, le=128)] = 1
    presence_penalty: Penalty = 0
    frequency_penalty: Penalty = 0
    logit_bias: dict[Annotated[int, Field(ge=0, lt=2**31)], Annotated[float, Field(ge=-100, le=100)]] = Field(
        default_factory=dict
    )
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    stream: bool = False
    stream_options: StreamOptions | None = None
    user: Text | None = None

    @model_validator(mode="after")
    def _options_need_a_stream(self) -> Self:
        if self.stream_options and not self.stream:
            raise ValueError("`stream_options` needs `stream`; set it, or leave them out")
        return self

    def _sampling(self, **own: Any) -> Sampling:
        own["top_k"] = None if self.top_k in (0, -1) else self.top_k
        return Sampling(**self.model_dump(include=Sampling.model_fields.keys() - own.keys()), **own)


class CompletionRequest(_Request):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"model": "gpt2@1", "prompt": "The Eiffel Tower is in the city of", "max_tokens": 8}]
        }
    )

    prompt: Prompts
    """A text or token ids, or several of them. No BOS is added to token ids."""
    max_tokens: Annotated[int, Field(ge=0, le=10**6)] = 16
    echo: bool = False
    logprobs: Rivals | None = None
    """Score each token, and list this many of the likeliest in its place."""
    best_of: int | None = None
    """Only the value of `n`."""

    @model_validator(mode="after")
    def _can_be_answered(self) -> Self:
        if self.best_of not in (None, self.n):
            raise ValueError("`best_of` is supported only where it equals `n`; leave it out")
        if (count := len(self.prompt) * self.n) > MOST_COMPLETIONS:
            raise ValueError(f"that is {count} completions, and a request gets {MOST_COMPLETIONS}; split it")
        return self

    @property
    def prompts(self) -> list[Prompt]:
        return list(self.prompt)

    @property
    def sampling(self) -> Sampling:
        return self._sampling()


class TextPart(Sent):
    type: Literal["text"]
    text: Text


class Message(Sent):
    role: Literal["system", "developer", "user", "assistant"]
    content: Text | list[TextPart]
    name: Text | None = None
    """The model does not read it, nor an earlier answer's `reasoning_content` and `annotations`."""
    reasoning_content: Text | None = None
    annotations: list[Any] = Field(default_factory=list)
    tool_calls: Annotated[list[Any], AfterValidator(_no_calls)] = Field(default_factory=list)
    """Only an empty list."""

    def plain(self) -> dict[str, str]:
        return turn(self.role, self.content)


class ResponseFormat(Sent):
    type: Literal["text"]


class TemplateOptions(Sent):
    enable_thinking: bool = False
    """Edits are checked with thinking off."""


class Conversation(_Request):
    """What chats and responses share. But for the template's options, none of it changes the answer."""

    chat_template_kwargs: TemplateOptions = TemplateOptions()
    tools: list[dict[str, Any]] = Field(default_factory=list)
    """The model is not shown them, and answers in text."""
    tool_choice: Annotated[str | dict[str, Any], AfterValidator(_unforced)] = "auto"
    """`auto` or `none`. A call cannot be forced."""
    parallel_tool_calls: bool = True
    store: bool = False
    """Nothing is stored either way."""
    service_tier: Text | None = None
    safety_identifier: Text | None = None
    prompt_cache_key: Text | None = None
    prompt_cache_retention: Text | None = None

    @model_validator(mode="after")
    def _is_not_too_long(self) -> Self:
        _check_length(sum(len(each["content"]) for each in self._turns()))
        return self

    @property
    def prompts(self) -> list[Prompt]:
        return [self._turns()]

    @abstractmethod
    def _turns(self) -> list[dict[str, str]]: ...

    def _sampling(self, **own: Any) -> Sampling:
        return super()._sampling(thinking=self.chat_template_kwargs.enable_thinking, **own)


class ChatRequest(Conversation):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"model": "smol", "messages": [{"role": "user", "content": "Where is the Louvre?"}]}]
        }
    )

    messages: Annotated[list[Message], Field(min_length=1)]
    max_tokens: Count = 256
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: Rivals | None = None
    response_format: ResponseFormat | None = None
    modalities: list[Literal["text"]] | None = None
    reasoning_effort: Literal["none"] | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _rivals_need_logprobs(self) -> Self:
        if self.top_logprobs and not self.logprobs:
            raise ValueError("`top_logprobs` needs `logprobs`; set it to true")
        return self

    def _turns(self) -> list[dict[str, str]]:
        return [message.plain() for message in self.messages]

    @property
    def sampling(self) -> Sampling:
        return self._sampling(
            max_tokens=self.max_completion_tokens or self.max_tokens,
            logprobs=(self.top_logprobs or 0) if self.logprobs else None,
        )


class Usage(View):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class TextLogprobs(View):
    tokens: list[str]
    token_logprobs: list[float | None]
    """Null only for the first token of an echoed prompt."""
    top_logprobs: list[dict[str, float] | None]
    """The likeliest first. The token itself is added where it is not among them."""
    text_offset: list[int]


class TextChoice(View):
    index: int
    text: str
    logprobs: TextLogprobs | None
    finish_reason: FinishReason | None


class TokenLogprob(View):
    token: str
    logprob: float
    bytes: list[int]


class ChatToken(TokenLogprob):
    top_logprobs: list[TokenLogprob]


class ChatLogprobs(View):
    content: list[ChatToken]


class Reply(View):
    role: Literal["assistant"] = "assistant"
    content: str


class ChatChoice(View):
    index: int
    message: Reply
    logprobs: ChatLogprobs | None
    finish_reason: FinishReason | None


class Delta(View):
    role: Literal["assistant"] | None
    """Only in a choice's first chunk."""
    content: str


class ChunkChoice(View):
    index: int
    delta: Delta
    logprobs: ChatLogprobs | None
    finish_reason: FinishReason | None


class _Completion(View):
    id: str
    created: int
    model: str
    """The revision that answered, such as `gpt2@3`."""
    usage: Usage | None = None
    """In a stream, only in the last chunk, and only with `stream_options.include_usage`."""


class TextCompletion(_Completion):
    object: Literal["text_completion"] = "text_completion"
    choices: list[TextChoice]


class ChatCompletion(_Completion):
    object: Literal["chat.completion"] = "chat.completion"
    choices: list[ChatChoice]


class ChatChunk(_Completion):
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"
    choices: list[ChunkChoice]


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
