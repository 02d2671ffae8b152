"""Questions that wait for one revision at the same time are answered in one batch."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from factpatch.app.schemas.relay import Line, Question
from factpatch.app.store import lineage
from factpatch.models.lm.devices import is_device_fault
from factpatch.models.lm.model import LanguageModel
from factpatch.models.serving.completion import begin, finish
from factpatch.models.serving.continuation import Continuation
from factpatch.models.specs.base import Refusal
from factpatch.workers.failures import explain
from factpatch.workers.worker import Worker

_Key = tuple[str, int]


@dataclass(eq=False)
class Ticket:
    question: Question
    send: Callable[[Line], None]
    closed: bool = False
    """It has had its last line, or its asker has gone."""
    _continuations: list[Continuation] = field(default_factory=list)
    _unfinished: int = 0

    def begin(self, lm: LanguageModel) -> list[Continuation]:
        try:
            self._continuations = begin(lm, self.question.prompts, self.question.sampling, self._listen)
        except Refusal as refusal:
            self.close(Line(error=explain(refusal)))
        self._unfinished = len(self._continuations)
        return self._continuations

    def answer(self) -> None:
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
    """Each revision with questions has a thread. Those that come during a batch make up the next."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._lock = threading.Lock()
        self._waiting: dict[_Key, list[Ticket]] = {}

    def submit(self, ticket: Ticket) -> None:
        key = ticket.question.model, ticket.question.revision
        with self._lock:
            if key not in self._waiting:
                threading.Thread(target=self._serve, args=(key,), name="questions", daemon=True).start()
            self._waiting.setdefault(key, []).append(ticket)

    def _serve(self, key: _Key) -> None:
        while self._has_work(key):
            batch: list[Ticket] = []
            try:
                self._answer(key, batch)
            except Exception as error:
                if is_device_fault(error):
                    self._worker.fault(error)
                line = Line(error=explain(error))
                for ticket in batch or self._take(key):
                    ticket.close(line)

    def _answer(self, key: _Key, batch: list[Ticket]) -> None:
        worker = self._worker
        with worker.store.read() as session:
            weights = lineage.weights(session, *key)
        patches = worker.loaded.patches(weights)
        with worker.loaded.hold([weights]) as [lm]:
            # Only now, so that all who came while the model was busy are in.
            batch += self._take(key)
            lm.weights.set(patches)
            finish(lm, [each for ticket in batch if not ticket.closed for each in ticket.begin(lm)])
        # Those that asked for no token have heard of none.
        for ticket in batch:
            if not ticket.closed:
                ticket.answer()

    def _take(self, key: _Key) -> list[Ticket]:
        with self._lock:
            taken, self._waiting[key] = self._waiting[key], []
        return taken

    def _has_work(self, key: _Key) -> bool:
        with self._lock:
            if not self._waiting[key]:
                del self._waiting[key]
            return key in self._waiting
