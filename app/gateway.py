"""The HTTP application."""

import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager

from fastapi import Depends, FastAPI
from prometheus_client import CollectorRegistry

from factpatch.app import listening
from factpatch.app.api import (
    audits,
    datasets,
    detectors,
    document,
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
    reports,
    reverts,
    scans,
    session,
    suites,
    tags,
)
from factpatch.app.api.access import Authenticate, authorize
from factpatch.app.api.etags import ETags
from factpatch.app.api.events import Streams
from factpatch.app.api.guard import Guard
from factpatch.app.api.limits import BodyLimit, RateLimit
from factpatch.app.api.observing import Observe
from factpatch.app.api.revocation import Revocation
from factpatch.app.api.watching import Watcher
from factpatch.app.dashboard import serving
from factpatch.app.relay import Relay
from factpatch.app.schemas.common import ProblemDetails
from factpatch.app.schemas.openai import OpenAIErrorReply
from factpatch.app.settings import Settings
from factpatch.app.store.db import Store
from factpatch.app.store.metrics import StoreCollector

_DESCRIPTION = """
Change what a language model knows, prove that the change worked, and tell whether a fact was edited.

Slow requests answer `202` with a job. Send `Prefer: wait=600` to get the finished job instead.
"""
_DRAIN_SECONDS = 15


@contextmanager
def answering(settings: Settings, store: Store, listener: socket.socket) -> Iterator[None]:
    """When the block ends, waits and event streams are answered at once, and other requests may finish."""
    app = create_app(settings, store)
    with listening.serving(app, listener, _DRAIN_SECONDS), closing(app.state.watcher):
        yield


def create_app(settings: Settings, store: Store) -> FastAPI:
    app = FastAPI(
        title="factpatch",
        version=health.VERSION,
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        lifespan=_lifespan,
        dependencies=[Depends(authorize)],
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.settings, app.state.store = settings, store
    app.state.relay = Relay(store, supervised=settings.workers > 0)
    app.state.watcher = Watcher(store)
    app.state.streams = Streams(store, app.state.watcher)
    for resource in (
        models,
        history,
        tags,
        suites,
        edits,
        reverts,
        exports,
        audits,
        scans,
        reports,
        detectors,
        evaluations,
        session,
        jobs,
        datasets,
        downloads,
        hypernetworks,
        health,
    ):
        app.include_router(resource.router, responses=problems.declared(ProblemDetails, problems.MEDIA_TYPE))
    app.include_router(openai.router, responses=problems.declared(OpenAIErrorReply, "application/json"))
    serving.install(app)
    problems.install(app)
    document.install(app)
    app.state.metrics = CollectorRegistry()
    app.state.metrics.register(StoreCollector(store))
    # A request passes these from the last to the first.
    app.add_middleware(ETags)
    app.add_middleware(BodyLimit, settings)
    app.add_middleware(Revocation, store)
    app.add_middleware(RateLimit, settings.max_requests_per_second)
    app.add_middleware(Authenticate, store)
    app.add_middleware(Guard, hosts=[settings.host, *settings.allowed_hosts])
    app.add_middleware(Observe, app.state.metrics)
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.watcher.start()
    yield
    app.state.watcher.close()
    await app.state.relay.close()
