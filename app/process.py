"""What the gateway's and the workers' processes have in common: logs, signals and periodic chores."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy.exc import OperationalError

from factpatch.app import logs
from factpatch.app.errors import Unreachable

log = logging.getLogger(__name__)


def start_logging(level: str, format: str = "text") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logs.Json() if format == "json" else logs.Text())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("factpatch").setLevel(level.upper())


def stop_on_signals() -> threading.Event:
    """An event that SIGINT and SIGTERM set."""
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # A handler may interrupt the event's own lock, so another thread sets it.
        signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())
    return stopping


@contextmanager
def outliving_faults() -> Iterator[None]:
    """For work that is tried again soon, in a loop that must go on."""
    try:
        yield
    except OperationalError as error:
        log.warning("The database does not answer: %s", error.orig)
    except Unreachable as error:
        log.warning("%s", error)
    except Exception:
        log.exception("A background task failed")


@contextmanager
def every(seconds: float, chore: Callable[[], object]) -> Iterator[None]:
    """Repeats the chore in a thread for as long as the block runs."""
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            with outliving_faults():
                chore()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
