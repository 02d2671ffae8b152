"""A site whose worker answers questions and takes jobs by itself, without the cost of a new process."""

from contextlib import contextmanager

from factpatch.app.process import every
from factpatch.workers.process import _answering, _present


@contextmanager
def answering(site):
    with _answering(site.worker, "token") as address, _present(site.worker, address, "token"):
        yield site


@contextmanager
def working(site):
    with answering(site), every(0.05, site.work):
        yield site
