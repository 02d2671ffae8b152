"""An interactive worker's private address, where the gateway brings completions."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import FastAPI, Header, HTTPException
from fastapi.responses import StreamingResponse

from factpatch.app.schemas.relay import MEDIA_TYPE, PATH, Line, Question
from factpatch.workers.batcher import Batcher, Ticket
from factpatch.workers.worker import Worker


def create_app(worker: Worker, token: str) -> FastAPI:
    app = FastAPI(openapi_url=None)
    batcher = Batcher(worker)

    @app.post(PATH)
    async def ask(question: Question, authorization: Annotated[str, Header()] = "") -> StreamingResponse:
        if not secrets.compare_digest(authorization.encode(), f"Bearer {token}".encode()):
            raise HTTPException(401)
        return StreamingResponse(_lines(batcher, question), media_type=MEDIA_TYPE)

    return app


async def _lines(batcher: Batcher, question: Question) -> AsyncIterator[str]:
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[Line]()

    def send(line: Line) -> None:
        # The loop is closed if the worker is stopping.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(lines.put_nowait, line)

    batcher.submit(ticket := Ticket(question, send))
    try:
        while True:
            line = await lines.get()
            # In ASCII, since a reader of lines may also split at U+2028.
            yield line.model_dump_json(ensure_ascii=True) + "\n"
            if line.last:
                return
    finally:
        ticket.closed = True
