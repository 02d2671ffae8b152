"""Takes a question to an interactive worker. Completions are not jobs: nothing is stored."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import httpx
from fastapi.concurrency import run_in_threadpool

from factpatch.app.errors import Problem, Unavailable
from factpatch.app.schemas.relay import MEDIA_TYPE, PATH, Line, Question
from factpatch.app.store import workers
from factpatch.app.store.db import Store
from factpatch.app.store.engine import disk_full
from factpatch.app.store.tables import WorkerRow
from factpatch.models.specs.completions import Piece

# The first question to a large model waits while it is loaded.
_TIMEOUT = httpx.Timeout(900, connect=2)
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20)
_WORKER_START_SECONDS = 60
_RETRY_SECONDS = 0.2


class Relay:
    def __init__(self, store: Store, *, supervised: bool) -> None:
        self._store = store
        self._patience = _WORKER_START_SECONDS if supervised else 0
        self._http = httpx.AsyncClient(timeout=_TIMEOUT, limits=_LIMITS, trust_env=False)

    async def ask(self, question: Question) -> AsyncGenerator[list[Piece]]:
        """Tries each worker until one begins to answer. A supervised one that is starting is waited for."""
        deadline = time.monotonic() + self._patience
        while True:
            for worker in await run_in_threadpool(self._workers, question.model):
                line = None
                async with aclosing(self._lines(worker, question)) as lines:
                    async for line in lines:
                        if line.error:
                            raise Problem.of(line.error)
                        yield line.pieces
                if line and line.last:
                    return
                if line:
                    raise Unavailable(
                        "worker-lost", "The worker stopped in the middle of its answer. Ask again."
                    )
            if self._store.full:
                raise disk_full()
            if time.monotonic() >= deadline:
                detail = f"No interactive worker answers for {question.model}."
                raise Unavailable("no-worker", f"{detail} Start one with `factpatch worker`.")
            await asyncio.sleep(_RETRY_SECONDS)

    async def close(self) -> None:
        await self._http.aclose()

    def _workers(self, model: str) -> list[WorkerRow]:
        """Idle ones first, since a job holds its model."""
        with self._store.read() as session:
            return sorted(
                workers.live(session, "interactive", model),
                key=lambda worker: (workers.current_job(session, worker.id) is not None, random.random()),
            )

    async def _lines(self, worker: WorkerRow, question: Question) -> AsyncGenerator[Line]:
        """They end early if the worker is gone, or if another process now has its address."""
        headers = {"Authorization": f"Bearer {worker.token}"}
        url, body = f"{worker.address}{PATH}", question.model_dump(mode="json")
        with suppress(httpx.TransportError):
            async with self._http.stream("POST", url, json=body, headers=headers) as reply:
                if reply.is_success and reply.headers.get("content-type") == MEDIA_TYPE:
                    async for text in reply.aiter_lines():
                        yield Line.model_validate_json(text)
