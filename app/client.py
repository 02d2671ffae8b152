"""A typed client of the HTTP API. It imports neither torch nor the server's libraries."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, repeat
from os import PathLike
from pathlib import Path
from typing import Self, TypeVar

from pydantic import BaseModel, JsonValue

from factpatch.app.connection import Connection, path
from factpatch.app.errors import Invalid, Problem, Unavailable, describe
from factpatch.app.schemas.audits import AuditRequest, AuditResult, FactVerdict
from factpatch.app.schemas.builds import BuildResult, HypernetworkRequest
from factpatch.app.schemas.common import Page
from factpatch.app.schemas.datasets import BadRow, Dataset, FileOptions
from factpatch.app.schemas.detectors import DetectorRequest, DetectorResult
from factpatch.app.schemas.edits import CommitRequest, EditRequest, EditResult
from factpatch.app.schemas.evaluations import EvaluationRequest, EvaluationResult
from factpatch.app.schemas.exports import ExportRequest, ExportResult, ImportResult
from factpatch.app.schemas.health import Worker
from factpatch.app.schemas.jobs import AnyJob, Job
from factpatch.app.schemas.models import (
    Diff,
    LedgerEntry,
    Model,
    ModelSettings,
    Registration,
    Revision,
    Rollback,
    RollbackResult,
)
from factpatch.app.schemas.openai import ChatCompletion, ChatRequest, CompletionRequest, TextCompletion
from factpatch.app.schemas.responses import ModelResponse, ResponseRequest
from factpatch.app.schemas.reverts import RevertRequest, RevertResult
from factpatch.app.schemas.scans import ScanRequest, ScanResult
from factpatch.app.schemas.suites import Suite, SuiteRequest, TestRequest, TestResult
from factpatch.app.schemas.tags import Tag, TagMove, TagRequest
from factpatch.models.specs.checkpoints import CheckpointInfo
from factpatch.models.specs.edits import FactReport
from factpatch.models.specs.evaluations import CaseReport
from factpatch.models.specs.reverts import UndoneFact
from factpatch.models.specs.scans import Candidate

Result = TypeVar("Result")
File = str | PathLike[str]

SUFFIXES = {
    "edit": (".csv", ".json"),
    "evaluation": (".csv", ".json"),
    "audit": (".csv", ".json", ".html"),
    "scan": (".html",),
    "export": (".zip",),
}
"""What each kind of job can be downloaded as."""
_POLL_SECONDS = 0.25
# Each look takes CPU from a worker on the same machine, and a long job needs fewer.
_WATCH_SECONDS = (1,) * 10
_SLOWEST_WATCH_SECONDS = 3
_WAIT_SECONDS = 25
_OUTAGE_SECONDS = 30
_PAGE = 1000


class Client:
    """Slow requests return their job at once; `wait` returns its result. Every error is a `Problem`."""

    def __init__(self, url: str = "http://127.0.0.1:8000", key: str | None = None) -> None:
        self._api = Connection(url, key)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._api.close()

    # Models and their history

    def register(self, request: Registration) -> Job[CheckpointInfo]:
        return self._api.post(Job[CheckpointInfo], "/models", request)

    def models(self) -> Iterator[Model]:
        return self._api.pages(Page[Model], "/models")

    def model(self, name: str) -> Model:
        return self._api.get(Model, path("models", name))

    def configure(self, name: str, settings: ModelSettings) -> Model:
        return self._api.call(Model, "PUT", path("models", name, "settings"), settings)

    def retire(self, name: str) -> Model:
        return self._api.call(Model, "DELETE", path("models", name))

    def revisions(self, name: str) -> Iterator[Revision]:
        return self._api.pages(Page[Revision], path("models", name, "revisions"))

    def facts(
        self, ref: str, *, status: Sequence[str] = (), search: str | None = None
    ) -> Iterator[LedgerEntry]:
        route = path("models", ref, "facts")
        return self._api.pages(Page[LedgerEntry], route, status=list(status), q=search, limit=_PAGE)

    def diff(self, name: str, old: int | str | None = None, new: int | str | None = None) -> Diff:
        """With all its changes."""
        route = path("models", name, "diff")
        diff = self._api.get(Diff, route, old=old, new=new, limit=_PAGE)
        while diff.next_cursor:
            more = self._api.get(
                Diff, route, old=diff.old, new=diff.new, limit=_PAGE, cursor=diff.next_cursor
            )
            diff.items += more.items
            diff.next_cursor = more.next_cursor
        return diff

    def rollback(self, name: str, request: Rollback) -> Job[RollbackResult]:
        return self._api.post(Job[RollbackResult], path("models", name, "rollback"), request)

    def tags(self, name: str) -> Iterator[Tag]:
        return self._api.pages(Page[Tag], path("models", name, "tags"))

    def tag(self, name: str, tag: str, request: TagRequest) -> Tag:
        return self._api.call(Tag, "PUT", path("models", name, "tags", tag), request)

    def untag(self, name: str, tag: str) -> TagMove:
        return self._api.call(TagMove, "DELETE", path("models", name, "tags", tag))

    def tag_history(self, name: str, tag: str) -> Iterator[TagMove]:
        return self._api.pages(Page[TagMove], path("models", name, "tags", tag, "history"))

    # Test suites

    def suites(self, ref: str) -> Iterator[Suite]:
        """Each with its result for that revision."""
        return self._api.pages(Page[Suite], path("models", ref, "suites"))

    def save_suite(self, name: str, suite: str, request: SuiteRequest) -> Suite:
        return self._api.call(Suite, "PUT", path("models", name, "suites", suite), request)

    def delete_suite(self, name: str, suite: str) -> Suite:
        return self._api.call(Suite, "DELETE", path("models", name, "suites", suite))

    def test(self, request: TestRequest) -> Job[TestResult]:
        return self._api.post(Job[TestResult], "/tests", request)

    # Files

    def upload(self, file: File, options: FileOptions | None = None) -> Dataset:
        return self._api.upload(Dataset, "/datasets", Path(file), **dict(options or FileOptions()))

    def datasets(self) -> Iterator[Dataset]:
        return self._api.pages(Page[Dataset], "/datasets")

    def rows(self, dataset: str) -> Iterator[JsonValue]:
        return self._api.pages(Page[JsonValue], path("datasets", dataset, "rows"), limit=_PAGE)

    def bad_rows(self, dataset: str) -> Iterator[BadRow]:
        return self._api.pages(Page[BadRow], path("datasets", dataset, "bad-rows"), limit=_PAGE)

    def export(self, request: ExportRequest) -> Job[ExportResult]:
        return self._api.post(Job[ExportResult], "/exports", request)

    def import_bundle(
        self, name: str, file: File, *, replace: bool = False, note: str | None = None
    ) -> Job[ImportResult]:
        route = path("models", name, "import")
        return self._api.upload(Job[ImportResult], route, Path(file), replace=replace, note=note)

    def download(self, id: str, to: File) -> None:
        """Saves a job's result. The suffix of `to` chooses the format."""
        job, to = self.job(id), Path(to)
        suffix, route = check_suffix(job.kind, to), path(f"{job.kind}s", id)
        if suffix == ".html":
            self._api.save(f"{route}/report", to)
        elif suffix == ".zip":
            self._api.save(f"{route}/download", to, str((job.result or {}).get("sha256")))
        else:
            self._api.save(f"{route}/download", to, format=suffix[1:])

    # Edits

    def edit(self, request: EditRequest, *, idempotency_key: str | None = None) -> Job[EditResult]:
        return self._api.post(Job[EditResult], "/edits", request, idempotency_key)

    def stored_edit(self, id: str) -> Job[EditResult]:
        return self._api.get(Job[EditResult], path("edits", id))

    def edit_facts(self, id: str) -> Iterator[FactReport]:
        return self._api.pages(Page[FactReport], path("edits", id, "facts"), limit=_PAGE)

    def commit(self, preview: str, request: CommitRequest | None = None) -> Job[EditResult]:
        return self._api.post(Job[EditResult], path("edits", preview, "commit"), request)

    def revert(self, edit: str, request: RevertRequest | None = None) -> Job[RevertResult]:
        return self._api.post(Job[RevertResult], path("edits", edit, "revert"), request)

    def revert_facts(self, id: str) -> Iterator[UndoneFact]:
        return self._api.pages(Page[UndoneFact], path("reverts", id, "facts"), limit=_PAGE)

    def train_hypernetwork(self, request: HypernetworkRequest) -> Job[BuildResult]:
        return self._api.post(Job[BuildResult], "/hypernetworks", request)

    # Audits and evaluations

    def audit(self, request: AuditRequest) -> Job[AuditResult]:
        return self._api.post(Job[AuditResult], "/audit", request)

    def audit_facts(self, id: str) -> Iterator[FactVerdict]:
        return self._api.pages(Page[FactVerdict], path("audits", id, "facts"), limit=_PAGE)

    def scan(self, request: ScanRequest) -> Job[ScanResult]:
        return self._api.post(Job[ScanResult], "/scans", request)

    def scan_candidates(self, id: str) -> Iterator[Candidate]:
        return self._api.pages(Page[Candidate], path("scans", id, "candidates"), limit=_PAGE)

    def train_detector(self, request: DetectorRequest) -> Job[DetectorResult]:
        return self._api.post(Job[DetectorResult], "/detectors", request)

    def evaluate(self, request: EvaluationRequest) -> Job[EvaluationResult]:
        return self._api.post(Job[EvaluationResult], "/evaluations", request)

    def evaluation_facts(self, id: str) -> Iterator[CaseReport]:
        return self._api.pages(Page[CaseReport], path("evaluations", id, "facts"), limit=_PAGE)

    # Questions

    def complete(self, request: CompletionRequest) -> TextCompletion:
        return self._api.post(TextCompletion, "/v1/completions", _whole(request))

    def chat(self, request: ChatRequest) -> ChatCompletion:
        return self._api.post(ChatCompletion, "/v1/chat/completions", _whole(request))

    def respond(self, request: ResponseRequest) -> ModelResponse:
        return self._api.post(ModelResponse, "/v1/responses", _whole(request))

    # Jobs

    def jobs(
        self, *, model: str | None = None, kind: str | None = None, status: str | None = None
    ) -> Iterator[AnyJob]:
        return self._api.pages(Page[AnyJob], "/jobs", model=model, kind=kind, status=status)

    def job(self, id: str) -> AnyJob:
        return self._api.get(AnyJob, path("jobs", id))

    def cancel(self, id: str) -> AnyJob:
        return self._api.post(AnyJob, path("jobs", id, "cancel"))

    def workers(self) -> Iterator[Worker]:
        return self._api.pages(Page[Worker], "/workers")

    def wait(self, job: Job[Result], watch: Callable[[Job[Result]], None] | None = None) -> Result:
        """Shows `watch` the job every 1 to 3 seconds until it ends. Raises if it fails or is cancelled."""
        route, failing_since = path("jobs", job.id), None
        waits = chain(_WATCH_SECONDS, repeat(_SLOWEST_WATCH_SECONDS)) if watch else repeat(_WAIT_SECONDS)
        while job.active:
            try:
                if watch:
                    watch(job)
                asked = time.monotonic()
                job, failing_since = self._api.wait(type(job), route, next(waits)), None
                # A gateway that is stopping does not wait, and a proxy may drop the header.
                if job.active:
                    time.sleep(max(0, asked + _POLL_SECONDS - time.monotonic()))
            except Problem as problem:
                # The job outlives a restart of the gateway.
                if problem.details.status not in (429, 503):
                    raise
                failing_since = failing_since or time.monotonic()
                if time.monotonic() > failing_since + _OUTAGE_SECONDS:
                    raise Unavailable(problem.details.code, f"{problem} Job {job.id} is kept.") from problem
                time.sleep(1)
        if job.result is None:
            raise Problem.of(job.error or describe(409, "cancelled", f"Job {job.id} was cancelled."))
        return job.result


def check_suffix(kind: str, file: Path) -> str:
    if kind not in SUFFIXES:
        raise Invalid("nothing-to-download", f"A job of the kind {kind} has no file to download.")
    if file.suffix.lower() not in SUFFIXES[kind]:
        raise Invalid("wrong-suffix", f"End the name of {file} with {' or '.join(SUFFIXES[kind])}.")
    return file.suffix.lower()


def _whole(request: CompletionRequest | ChatRequest | ResponseRequest) -> BaseModel:
    if request.stream:
        raise Invalid("no-stream", "This client does not stream. Use the openai package for that.")
    return request
