"""A real worker whose edits hang, as they would in a stuck kernel: no progress, and deaf to a cancel."""

import threading

from factpatch.app.settings import Settings
from factpatch.workers import process
from factpatch.workers.handlers import edit


def hang(revision, spec, progress):
    progress("hanging", 0, 1)
    threading.Event().wait()


if __name__ == "__main__":
    edit.edit = hang
    process.run(Settings())
