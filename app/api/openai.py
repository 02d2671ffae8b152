import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import select

from factpatch.app.api import problems
from factpatch.app.api.bodies import BodyRoute
from factpatch.app.api.events import EVENT_STREAM, event_stream
from factpatch.app.api.params import Db, PathRef, Workers
from factpatch.app.api.replies import Replies
from factpatch.app.api.response_replies import ResponseReplies
from factpatch.app.errors import Problem
from factpatch.app.relay import Relay
from factpatch.app.schemas.openai import (
    ChatCompletion,
    ChatRequest,
    CompletionRequest,
    ListedModel,
    ModelList,
    TextCompletion,
)
from factpatch.app.schemas.relay import Question
from factpatch.app.schemas.responses import ModelResponse, ResponseRequest
from factpatch.app.store import models
from factpatch.app.store.db import Store
from factpatch.app.store.tables import ModelRow
from factpatch.models.specs.completions import Piece

router = APIRouter(prefix="/v1", tags=["openai"], route_class=BodyRoute)

_PATIENCE_SECONDS = 0.5
_Body = CompletionRequest | ChatRequest | ResponseRequest
_Replies = Replies | ResponseReplies


@router.get("/models")
def list_served_models(store: Db) -> ModelList:
    """The models that can be asked. Add `@3` to a name to ask that revision."""
    with store.read() as session:
        ready = select(ModelRow).where(ModelRow.head.is_not(None), ModelRow.retired_at.is_(None))
        served = session.scalars(ready.order_by(ModelRow.name))
        return ModelList(data=[ListedModel(id=m.name, created=int(m.created_at.timestamp())) for m in served])


@router.get("/models/{ref}")
def get_served_model(ref: PathRef, store: Db) -> ListedModel:
    """Its `id` names the revision that would answer."""
    with store.read() as session:
        name, revision = models.resolve(session, ref)
        created = models.get(session, name).created_at
    return ListedModel(id=f"{name}@{revision}", created=int(created.timestamp()))


@router.post("/completions", response_model=TextCompletion, responses=EVENT_STREAM)
async def complete(body: CompletionRequest, store: Db, workers: Workers, request: Request) -> Response:
    """Greedy unless `temperature` is given. A parameter that is not supported is refused."""
    return await _answer(body, store, workers, request)


@router.post("/chat/completions", response_model=ChatCompletion, responses=EVENT_STREAM)
async def chat(body: ChatRequest, store: Db, workers: Workers, request: Request) -> Response:
    """The same through the model's chat template."""
    return await _answer(body, store, workers, request)


@router.post("/responses", response_model=ModelResponse, responses=EVENT_STREAM)
async def respond(body: ResponseRequest, store: Db, workers: Workers, request: Request) -> Response:
    """A chat in the shape of the Responses API. Only text, and nothing is stored."""
    return await _answer(body, store, workers, request)


async def _answer(body: _Body, store: Store, workers: Relay, request: Request) -> Response:
    question = await run_in_threadpool(_question, store, body)
    replies, answer = _replies(question, body), workers.ask(question)
    # A stream too waits for its first piece, so that a refusal has its own status.
    first = await _first(answer, request)
    if not body.stream:
        await anext(answer, None)
        whole = await run_in_threadpool(lambda: replies.of(first).model_dump_json())
        return Response(whole, media_type="application/json")
    return event_stream(_events(replies, first, answer))


def _replies(question: Question, body: _Body) -> _Replies:
    if isinstance(body, ResponseRequest):
        return ResponseReplies(question, body)
    usage = body.stream_options is not None and body.stream_options.include_usage
    return Replies(question, chat=isinstance(body, ChatRequest), usage=usage)


def _question(store: Store, body: _Body) -> Question:
    with store.read() as session:
        name, revision = models.resolve(session, body.model)
    return Question(
        model=name, revision=revision, prompts=body.prompts, sampling=body.sampling, stream=body.stream
    )


async def _first(answer: AsyncGenerator[list[Piece]], request: Request) -> list[Piece]:
    """Hangs up on the worker if the client does, so that nothing is generated for nobody."""
    waiting = asyncio.ensure_future(anext(answer))
    try:
        while not (await asyncio.wait([waiting], timeout=_PATIENCE_SECONDS))[0]:
            if await request.is_disconnected():
                raise Problem("disconnected", "The client hung up.")
        return waiting.result()
    finally:
        waiting.cancel()


async def _events(
    replies: _Replies, first: list[Piece], rest: AsyncGenerator[list[Piece]]
) -> AsyncIterator[str]:
    async with aclosing(rest):
        try:
            yield "".join(replies.events(first))
            async for pieces in rest:
                yield "".join(replies.events(pieces))
        except Problem as problem:
            yield replies.failure(problems.openai_error(problem.details))
            return
    yield "".join(replies.ending())
