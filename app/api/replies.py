"""A worker's pieces in OpenAI's shapes."""

import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from factpatch.app.schemas.openai import (
    ChatChoice,
    ChatChunk,
    ChatCompletion,
    ChatLogprobs,
    ChatToken,
    ChunkChoice,
    Delta,
    OpenAIError,
    OpenAIErrorReply,
    Reply,
    TextChoice,
    TextCompletion,
    TextLogprobs,
    TokenLogprob,
    Usage,
)
from factpatch.app.schemas.relay import Question
from factpatch.models.specs.completions import Piece, ScoredToken, Token


class Replies:
    """The reply to one question, or the chunks of it."""

    def __init__(self, question: Question, *, chat: bool, usage: bool) -> None:
        """With `usage`, a stream ends with it."""
        self._question, self._chat, self._ends_with_usage = question, chat, usage
        self._scored = question.sampling.logprobs is not None
        id = f"{'chatcmpl' if chat else 'cmpl'}-{uuid.uuid4().hex}"
        self._head: dict[str, Any] = {"id": id, "created": int(time.time()), "model": question.ref}
        self._latest: dict[int, Piece] = {}

    def of(self, pieces: Sequence[Piece]) -> TextCompletion | ChatCompletion | ChatChunk:
        """A stream's chunk without pieces is its last, and has the usage."""
        opened = {piece.index for piece in pieces} - self._latest.keys()
        self._latest |= {piece.index: piece for piece in pieces}
        head = self._head | {"usage": None if self._question.stream and pieces else self._usage()}
        if not self._chat:
            return TextCompletion(**head, choices=[self._text_choice(piece) for piece in pieces])
        if not self._question.stream:
            choices = [ChatChoice(**self._chat_fields(p), message=Reply(content=p.text)) for p in pieces]
            return ChatCompletion(**head, choices=choices)
        deltas = [
            ChunkChoice(
                **self._chat_fields(piece),
                delta=Delta(role="assistant" if piece.index in opened else None, content=piece.text),
            )
            for piece in pieces
        ]
        return ChatChunk(**head, choices=deltas)

    def events(self, pieces: Sequence[Piece]) -> Iterator[str]:
        yield f"data: {self.of(pieces).model_dump_json(ensure_ascii=True)}\n\n"

    def ending(self) -> Iterator[str]:
        if self._ends_with_usage:
            yield from self.events([])
        yield "data: [DONE]\n\n"

    def failure(self, error: OpenAIError) -> str:
        return f"data: {OpenAIErrorReply(error=error).model_dump_json(ensure_ascii=True)}\n\n"

    def _usage(self) -> Usage:
        """A prompt counts once, however many completions it has."""
        pieces, n = self._latest.values(), self._question.sampling.n
        read = sum(piece.prompt_tokens for piece in pieces if piece.index % n == 0)
        written = sum(piece.completion_tokens for piece in pieces)
        return Usage(prompt_tokens=read, completion_tokens=written, total_tokens=read + written)

    def _text_choice(self, piece: Piece) -> TextChoice:
        logprobs = TextLogprobs(
            tokens=[token.text for token in piece.tokens],
            token_logprobs=[token.logprob for token in piece.tokens],
            top_logprobs=list(map(_by_text, piece.tokens)),
            text_offset=[token.offset for token in piece.tokens],
        )
        return TextChoice(
            index=piece.index,
            text=piece.text,
            logprobs=logprobs if self._scored else None,
            finish_reason=piece.finish_reason,
        )

    def _chat_fields(self, piece: Piece) -> dict[str, Any]:
        logprobs = ChatLogprobs(content=chat_tokens(piece)) if self._scored else None
        return {"index": piece.index, "logprobs": logprobs, "finish_reason": piece.finish_reason}


def chat_tokens(piece: Piece) -> list[ChatToken]:
    return [
        ChatToken(**dict(_listed(token)), top_logprobs=list(map(_listed, token.top or ())))
        for token in piece.tokens
    ]


def _by_text(token: ScoredToken) -> dict[str, float] | None:
    if token.top is None:
        return None
    listed: dict[str, float] = {}
    # Of two tokens with one spelling, the likelier is kept.
    for each in (*token.top, token):
        listed.setdefault(each.text, each.logprob or 0.0)
    return listed


def _listed(token: Token) -> TokenLogprob:
    return TokenLogprob(token=token.text, logprob=token.logprob or 0.0, bytes=token.bytes)
