"""An interactive worker's private address, where the gateway brings completions."""

import secrets
from typing import Annotated

from fastapi import FastAPI, Header, HTTPException, Response

from factpatch.app.schemas.relay import PATH, Answer, Question
from factpatch.app.store import revisions
from factpatch.models.lm.completion import complete
from factpatch.models.lm.devices import is_device_fault
from factpatch.workers.failures import explain
from factpatch.workers.worker import Worker


def create_app(worker: Worker, token: str) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.post(PATH, response_model=list[Answer])
    def ask(question: Question, authorization: Annotated[str, Header()] = "") -> list[Answer] | Response:
        if not secrets.compare_digest(authorization.encode(), f"Bearer {token}".encode()):
            raise HTTPException(401)
        try:
            return _answer(worker, question)
        except Exception as error:
            if is_device_fault(error):
                worker.fault(error)
            details = explain(error)
            return Response(details.model_dump_json(), details.status, media_type="application/json")

    return app


def _answer(worker: Worker, question: Question) -> list[Answer]:
    with worker.store.read() as session:
        weights = revisions.weights(session, question.model, question.revision)
    patches = worker.loaded.patches(weights)
    with worker.loaded.hold([weights]) as [lm]:
        done = complete(lm, patches, question.prompts, max_tokens=question.max_tokens, stop=question.stop)
    return [Answer.model_validate(completion) for completion in done]
