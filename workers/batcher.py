"""Questions that wait for one revision take turns, and share each turn's batch."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVarTuple

from factpatch.app.schemas.common import ProblemDetails
from factpatch.app.schemas.relay import Line, Question
from factpatch.app.store import lineage
from factpatch.models.lm.devices import is_device_fault
from factpatch.models.lm.model import LanguageModel
from factpatch.models.serving.completion import begin, finish, next_batch
from factpatch.models.serving.continuation import Continuation
from factpatch.workers.failures import explain
from factpatch.workers.worker import Worker

_Key = tuple[str, int]
_Arguments = TypeVarTuple("_Arguments")


@dataclass(eq=False)
class Ticket:
    question: Question
    send: Callable[[Line], None]
    closed: bool = False
    """It has had its last line, or its asker has gone."""
    waiting: list[Continuation] = field(default_factory=list)
    """Those that have not had their turn, shortest first."""
    _continuations: list[Continuation] = field(default_factory=list)
    _unfinished: int = 0

    def begin(self, lm: LanguageModel) -> None:
        self._continuations = begin(lm, self.question.prompts, self.question.sampling, self._listen)
        self._unfinished = len(self._continuations)
        self.waiting = sorted(self._continuations, key=lambda each: len(each.prompt))

    def answer(self) -> None:
        if not self.closed:
            self.close(Line(pieces=[each.take() for each in self._continuations]))

    def close(self, line: Line) -> None:
        if not self.closed:
            self.closed = True
            self.send(line)

    def _listen(self, continuation: Continuation) -> bool:
        """A short request is answered when it is done, not when its batch is."""
        self._unfinished -= continuation.finish_reason is not None
        if self.question.stream and not self.closed:
            line = Line(pieces=[continuation.take()], last=not self._unfinished)
            (self.close if line.last else self.send)(line)
        elif not self._unfinished:
            self.answer()
        return not self.closed


class Batcher:
    """Each revision with questions has a thread, which lets go of the model after every batch."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._lock = threading.Lock()
        self._tickets: dict[_Key, list[Ticket]] = {}

    def submit(self, ticket: Ticket) -> None:
        key = ticket.question.model, ticket.question.revision
        with self._lock:
            if key not in self._tickets:
                threading.Thread(target=self._serve, args=(key,), name="questions", daemon=True).start()
            self._tickets.setdefault(key, []).append(ticket)

    def _serve(self, key: _Key) -> None:
        # A question that is half answered refers to the model, so unloading it would free nothing.
        with self._worker.loaded.keeping(key[0]):
            while self._has_work(key):
                if error := self._failure(self._turn, key):
                    _fail(self._open(key), error)

    def _turn(self, key: _Key) -> None:
        worker = self._worker
        with worker.store.read() as session:
            weights = lineage.weights(session, *key)
        with worker.loaded.hold([weights]) as [lm]:
            worker.loaded.set_weights(lm, weights)
            # Only now, so that all who came while the model was busy are in.
            tickets = self._open(key)
            for ticket in tickets:
                if not ticket.waiting and (error := self._failure(ticket.begin, lm)):
                    _fail([ticket], error)
            counts = next_batch(lm, [ticket.waiting for ticket in tickets])
            shares = {
                each: each.waiting[:count] for each, count in zip(tickets, counts, strict=True) if count
            }
            self._run(lm, shares)
        for ticket, share in shares.items():
            del ticket.waiting[: len(share)]
            # One that asked for no token has heard of none.
            if not ticket.waiting:
                ticket.answer()
        with self._lock:
            self._tickets[key].sort(key=shares.__contains__)

    def _run(self, lm: LanguageModel, shares: dict[Ticket, list[Continuation]]) -> None:
        """If the batch fails, each question goes on alone, so that only the one at fault fails."""
        error = self._failure(finish, lm, [each for share in shares.values() for each in share])
        if error and (len(shares) == 1 or self._worker.faulted):
            _fail(shares, error)
        elif error:
            for ticket, share in shares.items():
                self._run(lm, {ticket: share})

    def _failure(self, work: Callable[[*_Arguments], None], *arguments: *_Arguments) -> ProblemDetails | None:
        """Does the work. Only the words of an error are kept, since its traceback holds tensors."""
        try:
            work(*arguments)
        except Exception as error:
            if is_device_fault(error):
                self._worker.fault(error)
            return explain(error)
        return None

    def _open(self, key: _Key) -> list[Ticket]:
        with self._lock:
            return [ticket for ticket in self._tickets[key] if not ticket.closed]

    def _has_work(self, key: _Key) -> bool:
        with self._lock:
            self._tickets[key] = [ticket for ticket in self._tickets[key] if not ticket.closed]
            if not self._tickets[key]:
                del self._tickets[key]
            return key in self._tickets


def _fail(tickets: Iterable[Ticket], error: ProblemDetails) -> None:
    for ticket in tickets:
        ticket.close(Line(error=error))
