"""The running service: the gateway, the sweeper and the supervised workers."""

from collections.abc import Iterator
from contextlib import contextmanager

from factpatch.app import listening, sources
from factpatch.app.addresses import is_loopback
from factpatch.app.errors import Forbidden
from factpatch.app.gateway import create_app
from factpatch.app.process import every
from factpatch.app.schemas.models import Registration
from factpatch.app.settings import Settings
from factpatch.app.store import garbage, models
from factpatch.app.store.migrate import open_store
from factpatch.app.store.sweeper import sweep
from factpatch.app.supervisor import supervising

_SWEEPS_PER_LEASE = 6
_COLLECTION_SECONDS = 600


@contextmanager
def running(settings: Settings) -> Iterator[str]:
    """Serves for as long as the block runs, and yields the address."""
    if not is_loopback(settings.host) and not settings.allow_unauthenticated:
        raise Forbidden(
            "not-loopback",
            f"factpatch has no API keys, so anyone who reaches {settings.host} could edit its models. "
            "Bind to 127.0.0.1, or set FACTPATCH_ALLOW_UNAUTHENTICATED=true if a proxy guards the port.",
        )
    with listening.bind(settings.host, settings.port) as listener:
        store = open_store(settings)
        with store.transition() as session:
            for name, source in settings.startup_models.items():
                request = Registration(name=name, source=sources.resolve(source, settings.roots))
                models.register_once(session, request)
        with (
            supervising(settings, store),
            every(settings.lease_seconds / _SWEEPS_PER_LEASE, lambda: sweep(store)),
            every(_COLLECTION_SECONDS, lambda: garbage.collect(store, settings.grace_hours)),
            listening.serving(create_app(settings, store), listener),
        ):
            yield listening.url_of(listener, anywhere="localhost")
