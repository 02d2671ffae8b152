"""Real worker processes, forked from one that has imported torch. A new one then costs no seconds."""

import multiprocessing
import os
import sys
from contextlib import contextmanager

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "factpatch.workers.process",
        "transformers.models.gpt2.modeling_gpt2",
        "transformers.models.auto.tokenization_auto",
    ]
)


def start_worker(settings, prepare=None):
    """`prepare` is called in the new process, before it takes work."""
    child = _context.Process(target=_work, args=(os.environ | settings.environment(), prepare), daemon=True)
    child.start()
    return child


@contextmanager
def worker(settings, prepare=None):
    child = start_worker(settings, prepare)
    try:
        yield child
    finally:
        child.kill()
        child.join()


def exit_code(child):
    child.join()
    return child.exitcode


def _work(environment, prepare):
    from factpatch.app.settings import Settings
    from factpatch.workers.process import run

    os.environ.clear()
    os.environ.update(environment)
    if prepare:
        prepare()
    sys.exit(run(Settings()))
