import threading
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import pytest

from factpatch.app.schemas.common import LANES, split_ref
from factpatch.app.service import running
from factpatch.app.settings import Settings
from factpatch.app.store import claims, lineage
from factpatch.app.store.db import Store
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.verify.answers import ask
from factpatch.workers.attempt import Attempt
from factpatch.workers.runner import drain, run
from factpatch.workers.worker import Worker
from tests.service.api import Api, fact, result_of

on_sqlite = pytest.mark.parametrize("site", ["sqlite"], indirect=True)
"""For a test whose subject does not touch the database's dialect."""


@dataclass
class Site:
    """A gateway in this process, whose real worker runs only when a test says so."""

    api: Api
    settings: Settings
    store: Store
    worker: Worker
    has_statistics: bool = False

    def work(self):
        drain(self.worker)

    def finish(self, job):
        self.work()
        return self.api.job(job)

    def edit(self, model, *facts, **fields):
        return result_of(self.finish(self.api.edit(model, *facts, **fields)))

    def weights(self, ref):
        with self.store.read() as session:
            return lineage.weights(session, *split_ref(ref))

    @contextmanager
    def serving(self, ref, worker=None):
        """The language model as a worker holds it to answer questions."""
        loaded = (worker or self.worker).loaded
        weights = self.weights(ref)
        with loaded.hold([weights]) as [lm]:
            lm.weights.set(loaded.patches(weights))
            yield lm

    def gives(self, ref, **cities):
        """Those of the countries whose capital it gives as stated."""
        facts = [WrittenFact(**fact(*pair), method="memit") for pair in cities.items()]
        with self.serving(ref) as lm:
            return [country for country, answer in zip(cities, ask(lm, facts), strict=True) if answer.holds]

    def register(self, source):
        name = f"m{uuid.uuid4().hex[:8]}"
        result_of(self.finish(self.api.register(name, source)))
        return name

    def claim(self, seconds=600):
        """Takes the next job as a worker would, and then does nothing with it."""
        with self.store.write() as session:
            return claims.claim(session, claims.Taker("idle", tuple(LANES)), timedelta(seconds=seconds))

    def step(self):
        """Lets the worker make one attempt at the next job."""
        run(Attempt(self.worker, self.claim()))

    def new_worker(self, **settings):
        return Worker(self.settings.model_copy(update=settings), self.store, threading.Event())

    def clear(self):
        for job in self.api.items("/jobs", status="queued") + self.api.items("/jobs", status="running"):
            self.api.post(f"/jobs/{job['id']}/cancel")
        with self.store.transition() as session:
            for job in claims.running(session):
                claims.release(session, job)


@contextmanager
def open_site(folder, checkpoints, **more):
    # The long lease keeps the gateway's own sweeper out of the tests that sweep.
    settings = Settings(
        data_dir=folder, model_roots=[checkpoints], port=0, workers=0, lease_seconds=36_000, **more
    )
    store = Store(settings)
    with running(settings) as url, Api(url) as api:
        yield Site(api, settings, store, Worker(settings, store, threading.Event()))
    store.engine.dispose()
