from contextlib import nullcontext

from factpatch.app.endpoints import named
from factpatch.app.schemas.evaluations import EvaluationRequest
from factpatch.app.store import datasets, evaluations, ledger, models
from factpatch.models.evaluation.judging import RULE
from factpatch.models.evaluation.remote import as_written, observe_remote
from factpatch.models.evaluation.run import report
from factpatch.models.evaluation.trials import Observed, Shared, run_trials
from factpatch.models.specs.checkpoints import CheckpointInfo
from factpatch.models.specs.evaluations import Case, EvaluationSpec
from factpatch.workers.attempt import Attempt
from factpatch.workers.endpoints import connected
from factpatch.workers.history import editable
from factpatch.workers.supplies import opened, weights_of


def run(attempt: Attempt) -> None:
    claim, store, settings = attempt.claim, attempt.worker.store, attempt.worker.settings
    request = EvaluationRequest.model_validate(claim.request)
    judge = None if request.judge is None else named(settings, request.judge, "judge")
    first = slice(request.limit)
    shared = Shared(
        datasets.read_questions(store, request.questions)[first] if request.questions else (),
        datasets.read_choices(store, request.choices)[first] if request.choices else (),
    )
    spec = request.model_copy(update={"facts": _cases(attempt, request)})
    if request.endpoint is None:
        observed = _of_revision(attempt, spec, shared)
    else:
        observed = _of_endpoint(attempt, request.endpoint, spec, shared)
    # The model is free again, since the judge may be a model that this worker serves.
    with connected(judge, attempt.progress) if judge else nullcontext() as remote:
        scored = report(
            observed, remote.judge if remote else RULE, settings.embedding_model, attempt.progress
        )
    with attempt.committing() as (session, job):
        evaluations.commit(session, job, scored)


def _cases(attempt: Attempt, request: EvaluationRequest) -> list[Case]:
    claim, store = attempt.claim, attempt.worker.store
    if request.dataset:
        return datasets.read_cases(store, request.dataset, request.limit)
    if not request.asks_active_facts:
        return request.facts[: request.limit]
    with store.read() as session:
        revision = models.revision_number(models.get(session, claim.model), claim.revision)
        active = [each for each in ledger.standing(session, claim.model, revision) if each.status == "active"]
    return [as_written(entry, entry.ref) for entry in active[: request.limit]]


def _of_revision(attempt: Attempt, spec: EvaluationSpec, shared: Shared) -> Observed:
    weights = weights_of(attempt, attempt.claim.model, attempt.claim.revision)
    with opened(attempt, weights) as [revision]:
        start = editable(attempt.worker, revision, weights) if spec.method else revision
        return run_trials(start, spec, shared, attempt.progress)


def _of_endpoint(attempt: Attempt, name: str, spec: EvaluationSpec, shared: Shared) -> Observed:
    """No weights are loaded: the server that holds them may have all of this machine's memory."""
    with attempt.worker.store.read() as session:
        base = CheckpointInfo.model_validate(models.get(session, attempt.claim.model).checkpoint)
    with connected(named(attempt.worker.settings, name, "endpoint"), attempt.progress) as remote:
        return observe_remote(spec, shared.questions, remote.answers, attempt.progress, has_chat=base.chat)
