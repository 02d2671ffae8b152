"""An evaluation's way into the queue, and its stored scores."""

from sqlalchemy.orm import Session

from factpatch.app.schemas.common import FACTS_IN_RESULT, split_ref
from factpatch.app.schemas.evaluations import EvaluationRequest, EvaluationResult
from factpatch.app.store import datasets, jobs, models
from factpatch.app.store.tables import JobRow
from factpatch.models.specs.evaluations import EvaluationReport


def submit(session: Session, request: EvaluationRequest) -> JobRow:
    """Pins the revision, so that later edits do not change the question."""
    name, named = split_ref(request.model)
    model, registering = models.usable(session, name)
    revision = models.revision_number(model, named)
    if request.dataset is not None:
        datasets.of_kind(session, request.dataset, "facts")
    if request.questions is not None:
        datasets.of_kind(session, request.questions, "questions", "facts")
    if request.choices is not None:
        datasets.of_kind(session, request.choices, "choices")
    if request.corpus is not None:
        datasets.of_kind(session, request.corpus, "text")
    return jobs.add(
        session,
        request,
        kind="evaluation",
        label=f"{f'trying {request.method} on' if request.method else 'evaluating'} {name}@{revision}",
        model=name,
        revision=revision,
        lane="batch",
        waiting_for=registering,
    )


def commit(session: Session, job: JobRow, report: EvaluationReport) -> None:
    added = {"revision": job.revision, "facts": report.facts[:FACTS_IN_RESULT]}
    jobs.succeed(
        session,
        job,
        EvaluationResult.model_validate(dict(report) | datasets.skipped(session, job) | added),
        report.facts,
    )
