"""Takes a question to an interactive worker. Completions are not jobs: nothing is stored."""

import asyncio
import random
import time

import httpx
from fastapi.concurrency import run_in_threadpool

from factpatch.app.errors import Problem, Unavailable
from factpatch.app.schemas.common import ProblemDetails
from factpatch.app.schemas.relay import PATH, Answer, Question
from factpatch.app.store import workers
from factpatch.app.store.db import Store
from factpatch.app.store.tables import WorkerRow

# The first question to a large model waits while it is loaded.
_TIMEOUT = httpx.Timeout(900, connect=2)
_WORKER_START_SECONDS = 60
_RETRY_SECONDS = 0.2


class Relay:
    def __init__(self, store: Store, *, supervised: bool) -> None:
        self._store = store
        self._patience = _WORKER_START_SECONDS if supervised else 0
        self._http = httpx.AsyncClient(timeout=_TIMEOUT, trust_env=False)

    async def ask(self, question: Question) -> list[Answer]:
        """Tries each worker. A supervised one that is starting is waited for."""
        deadline = time.monotonic() + self._patience
        while True:
            for worker in await run_in_threadpool(self._workers):
                if answers := await self._ask(worker, question):
                    return answers
            if time.monotonic() >= deadline:
                raise Unavailable(
                    "no-worker", "No interactive worker answers. Start one with `factpatch worker`."
                )
            await asyncio.sleep(_RETRY_SECONDS)

    async def close(self) -> None:
        await self._http.aclose()

    def _workers(self) -> list[WorkerRow]:
        """Idle ones first, since a job holds its model."""
        with self._store.read() as session:
            return sorted(
                workers.live(session, "interactive"),
                key=lambda worker: (workers.current_job(session, worker.id) is not None, random.random()),
            )

    async def _ask(self, worker: WorkerRow, question: Question) -> list[Answer] | None:
        """None if the worker is gone, or if another process now has its address."""
        headers = {"Authorization": f"Bearer {worker.token}"}
        try:
            reply = await self._http.post(
                f"{worker.address}{PATH}", json=question.model_dump(), headers=headers
            )
        except httpx.TransportError:
            return None
        if reply.is_success:
            return [Answer.model_validate(answer) for answer in reply.json()]
        if reply.status_code == 401 or reply.headers.get("content-type") != "application/json":
            return None
        raise Problem.of(ProblemDetails.model_validate_json(reply.content))
