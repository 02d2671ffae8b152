"""The running service: the gateway, the sweeper and the supervised workers."""

from collections.abc import Iterator
from contextlib import contextmanager

from factpatch.app import gateway, listening, sources
from factpatch.app.addresses import is_loopback
from factpatch.app.errors import Forbidden
from factpatch.app.process import every
from factpatch.app.schemas.models import Registration
from factpatch.app.settings import Settings
from factpatch.app.store import engine, garbage, keys, models
from factpatch.app.store.migrate import open_store
from factpatch.app.store.sweeper import prune_events, sweep
from factpatch.app.supervisor import supervising

_SWEEPS_PER_LEASE = 6
_COLLECTION_SECONDS = 600


@contextmanager
def running(settings: Settings) -> Iterator[str]:
    """Serves for as long as the block runs, and yields the address."""
    if not is_loopback(settings.host) and not settings.allow_unauthenticated:
        _demand_keys(settings)
    with listening.bind(settings.host, settings.port) as listener:
        store = open_store(settings)
        store.blobs.probe()
        with store.transition() as session:
            for name, source in settings.startup_models.items():
                request = Registration(name=name, source=sources.resolve(source, settings.roots))
                models.register_once(session, request)
        with (
            supervising(settings, store),
            _ending_frozen_sessions(settings),
            every(settings.lease_seconds / _SWEEPS_PER_LEASE, lambda: sweep(store)),
            every(_COLLECTION_SECONDS, lambda: garbage.collect(store, settings.grace_hours)),
            every(_COLLECTION_SECONDS, lambda: prune_events(store, settings.event_days)),
            gateway.answering(settings, store, listener),
        ):
            yield listening.url_of(listener, anywhere="localhost")


@contextmanager
def _ending_frozen_sessions(settings: Settings) -> Iterator[None]:
    """On a thread and a connection of its own, since all the others may be waiting for such a session."""
    own, lease = engine.connect(settings), settings.lease_seconds
    try:
        with every(lease / 2, lambda: engine.end_frozen_sessions(own, lease)):
            yield
    finally:
        own.dispose()


def _demand_keys(settings: Settings) -> None:
    store = open_store(settings)
    with store.read() as session:
        guarded = keys.required(session)
    store.engine.dispose()
    if not guarded:
        raise Forbidden(
            "not-loopback",
            f"There is no API key, so anyone who reaches {settings.host} could edit the models. "
            "Make one with `factpatch keys add`, "
            "or set FACTPATCH_ALLOW_UNAUTHENTICATED=true if a proxy guards the port.",
        )
