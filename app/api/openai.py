from collections.abc import Sequence

from fastapi import APIRouter
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import select

from factpatch.app.api.params import Db, Workers
from factpatch.app.schemas.openai import (
    ChatChoice,
    ChatCompletion,
    ChatRequest,
    CompletionRequest,
    ListedModel,
    ModelList,
    Reply,
    TextChoice,
    TextCompletion,
    Usage,
)
from factpatch.app.schemas.relay import Answer, Question
from factpatch.app.store import models
from factpatch.app.store.db import Store
from factpatch.app.store.tables import ModelRow

router = APIRouter(prefix="/v1", tags=["openai"])


@router.get("/models")
def list_served_models(store: Db) -> ModelList:
    """The models that can be asked. Add `@3` to a name to ask that revision."""
    with store.read() as session:
        ready = select(ModelRow).where(ModelRow.head.is_not(None), ModelRow.retired_at.is_(None))
        served = session.scalars(ready.order_by(ModelRow.name))
        return ModelList(data=[ListedModel(id=m.name, created=int(m.created_at.timestamp())) for m in served])


@router.post("/completions")
async def complete(body: CompletionRequest, store: Db, workers: Workers) -> TextCompletion:
    """Greedy decoding. A parameter that is not supported is refused."""
    question = await run_in_threadpool(_question, store, body)
    answers = await workers.ask(question)
    choices = [TextChoice(index=i, text=a.text, finish_reason=a.finish_reason) for i, a in enumerate(answers)]
    return TextCompletion(model=question.ref, choices=choices, usage=_usage(answers))


@router.post("/chat/completions")
async def chat(body: ChatRequest, store: Db, workers: Workers) -> ChatCompletion:
    """Greedy decoding through the model's chat template."""
    question = await run_in_threadpool(_question, store, body)
    [answer] = await workers.ask(question)
    choice = ChatChoice(index=0, message=Reply(content=answer.text), finish_reason=answer.finish_reason)
    return ChatCompletion(model=question.ref, choices=[choice], usage=_usage([answer]))


def _question(store: Store, body: CompletionRequest | ChatRequest) -> Question:
    with store.read() as session:
        name, revision = models.resolve(session, body.model)
    return Question(
        model=name, revision=revision, prompts=body.prompts, max_tokens=body.most_tokens, stop=body.stop or []
    )


def _usage(answers: Sequence[Answer]) -> Usage:
    read = sum(answer.prompt_tokens for answer in answers)
    written = sum(answer.completion_tokens for answer in answers)
    return Usage(prompt_tokens=read, completion_tokens=written, total_tokens=read + written)
