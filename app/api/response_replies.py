"""A worker's pieces in the shapes of OpenAI's Responses API."""

import json
import time
import uuid
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from pydantic_core import to_jsonable_python

from factpatch.app.api.replies import chat_tokens
from factpatch.app.schemas.openai import OpenAIError
from factpatch.app.schemas.relay import Question
from factpatch.app.schemas.responses import (
    Incomplete,
    ModelResponse,
    OutputMessage,
    OutputText,
    ResponseRequest,
    ResponseStatus,
    ResponseUsage,
)
from factpatch.models.specs.completions import Piece


class ResponseReplies:
    """The response to one question, or the events of it. It is one message with one text."""

    def __init__(self, question: Question, request: ResponseRequest) -> None:
        id = uuid.uuid4().hex
        self._begun = ModelResponse(
            id=f"resp_{id}",
            created_at=int(time.time()),
            model=question.ref,
            status="in_progress",
            output=[],
            **request.model_dump(
                include={"instructions", "max_output_tokens", "temperature", "top_p", "metadata"}
            ),
        )
        self._message = OutputMessage(id=f"msg_{id}", status="in_progress", content=[])
        self._place = {"item_id": self._message.id, "output_index": 0, "content_index": 0}
        self._pieces: list[Piece] = []
        self._numbers = count()

    def of(self, pieces: Sequence[Piece]) -> ModelResponse:
        last = pieces[-1]
        status: ResponseStatus = "incomplete" if last.finish_reason == "length" else "completed"
        text = OutputText(
            text="".join(piece.text for piece in pieces),
            logprobs=[token for piece in pieces for token in chat_tokens(piece)],
        )
        read, written = last.prompt_tokens, last.completion_tokens
        ended = {
            "status": status,
            "incomplete_details": Incomplete() if status == "incomplete" else None,
            "output": [OutputMessage(id=self._message.id, status=status, content=[text])],
            "usage": ResponseUsage(input_tokens=read, output_tokens=written, total_tokens=read + written),
        }
        return self._begun.model_copy(update=ended)

    def events(self, pieces: Sequence[Piece]) -> Iterator[str]:
        if not self._pieces:
            yield self._event("response.created", response=self._begun)
            yield self._event("response.in_progress", response=self._begun)
            yield self._event("response.output_item.added", output_index=0, item=self._message)
            yield self._event(
                "response.content_part.added", **self._place, part=OutputText(text="", logprobs=[])
            )
        self._pieces += pieces
        for piece in pieces:
            if piece.text or piece.tokens:
                scored = chat_tokens(piece)
                yield self._event(
                    "response.output_text.delta", **self._place, delta=piece.text, logprobs=scored
                )

    def ending(self) -> Iterator[str]:
        whole = self.of(self._pieces)
        [message] = whole.output
        [part] = message.content
        yield self._event("response.output_text.done", **self._place, text=part.text, logprobs=part.logprobs)
        yield self._event("response.content_part.done", **self._place, part=part)
        yield self._event("response.output_item.done", output_index=0, item=message)
        yield self._event(f"response.{whole.status}", response=whole)

    def failure(self, error: OpenAIError) -> str:
        # The protocol has the fields at the top, and OpenAI's client raises only if it finds `error`.
        return self._event("error", code=error.code, message=error.message, param=error.param, error=error)

    def _event(self, kind: str, **fields: Any) -> str:
        data = {"type": kind, "sequence_number": next(self._numbers), **fields}
        return f"event: {kind}\ndata: {json.dumps(to_jsonable_python(data))}\n\n"
