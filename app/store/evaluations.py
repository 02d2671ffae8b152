"""An evaluation's way into the queue, and its stored scores."""

from sqlalchemy.orm import Session

from factpatch.app.errors import Invalid
from factpatch.app.schemas.common import FACTS_IN_RESULT, split_ref
from factpatch.app.schemas.evaluations import EvaluationRequest, EvaluationResult
from factpatch.app.store import datasets, jobs, ledger, models
from factpatch.app.store.tables import JobRow, Json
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
    if (
        request.asks_active_facts
        and not request.questions
        and not ledger.counts(session, name, revision)["active"]
    ):
        detail = (
            f"{name}@{revision} has no active facts. Name a revision that has some, or give facts to ask."
        )
        raise Invalid("no-facts", detail, field="facts")
    doing = f"trying {request.method} on" if request.method else "evaluating"
    if request.endpoint is not None:
        doing = f"checking {request.endpoint} against"
    return jobs.add(
        session,
        request,
        kind="evaluation",
        label=f"{doing} {name}@{revision}",
        model=name,
        revision=revision,
        lane="batch",
        waiting_for=registering,
    )


def commit(session: Session, job: JobRow, report: EvaluationReport) -> None:
    added: Json = {"revision": job.revision, "facts": report.facts[:FACTS_IN_RESULT]}
    if endpoint := job.request.get("endpoint"):
        missed = [fact for fact in report.facts if fact.missed]
        scored = any(score.name == "generates" for score in report.scores)
        count = len(missed) if scored else None
        added |= {"endpoint": endpoint, "missed": missed[:FACTS_IN_RESULT], "missed_count": count}
    jobs.succeed(
        session,
        job,
        EvaluationResult.model_validate(dict(report) | datasets.skipped(session, job) | added),
        report.facts,
    )
