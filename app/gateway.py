"""The HTTP application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from factpatch.app.api import (
    audits,
    datasets,
    detectors,
    downloads,
    edits,
    evaluations,
    exports,
    health,
    history,
    hypernetworks,
    jobs,
    models,
    openai,
    problems,
    reverts,
    scans,
    tags,
)
from factpatch.app.api.guard import Guard
from factpatch.app.relay import Relay
from factpatch.app.schemas.common import ProblemDetails
from factpatch.app.schemas.openai import OpenAIErrorReply
from factpatch.app.settings import Settings
from factpatch.app.store.db import Store

_DESCRIPTION = """
Change what a language model knows, prove that the change worked, and tell whether a fact was edited.

Slow requests answer `202` with a job. Send `Prefer: wait=600` to get the finished job instead.
"""


def create_app(settings: Settings, store: Store) -> FastAPI:
    app = FastAPI(
        title="factpatch",
        version=health.VERSION,
        description=_DESCRIPTION,
        redoc_url=None,
        lifespan=_lifespan,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.settings, app.state.store = settings, store
    app.state.relay = Relay(store, supervised=settings.workers > 0)
    for resource in (
        models,
        history,
        tags,
        edits,
        reverts,
        exports,
        audits,
        scans,
        detectors,
        evaluations,
        jobs,
        datasets,
        downloads,
        hypernetworks,
        health,
    ):
        app.include_router(resource.router, responses=problems.declared(ProblemDetails, problems.MEDIA_TYPE))
    app.include_router(openai.router, responses=problems.declared(OpenAIErrorReply, "application/json"))
    problems.install(app)
    app.add_middleware(Guard, hosts=[settings.host, *settings.allowed_hosts])
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    await app.state.relay.close()
