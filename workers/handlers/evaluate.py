from contextlib import nullcontext

from factpatch.app.endpoints import named
from factpatch.app.schemas.evaluations import EvaluationRequest
from factpatch.app.store import datasets, evaluations
from factpatch.models.evaluation.judging import RULE
from factpatch.models.evaluation.run import report
from factpatch.models.evaluation.trials import Shared, run_trials
from factpatch.workers.attempt import Attempt
from factpatch.workers.endpoints import connected
from factpatch.workers.history import editable
from factpatch.workers.supplies import opened, weights_of


def run(attempt: Attempt) -> None:
    claim, store, settings = attempt.claim, attempt.worker.store, attempt.worker.settings
    request = EvaluationRequest.model_validate(claim.request)
    endpoint = None if request.judge is None else named(settings, request.judge, "judge")
    weights = weights_of(attempt, claim.model, claim.revision)
    first = slice(request.limit)
    cases = (
        datasets.read_cases(store, request.dataset, request.limit)
        if request.dataset
        else request.facts[first]
    )
    shared = Shared(
        datasets.read_questions(store, request.questions)[first] if request.questions else (),
        datasets.read_choices(store, request.choices)[first] if request.choices else (),
    )
    spec = request.model_copy(update={"facts": cases})
    with opened(attempt, weights) as [revision]:
        start = editable(attempt.worker, revision, weights) if request.method else revision
        observed = run_trials(start, spec, shared, attempt.progress)
    # The model is free again, since the judge may be a model that this worker serves.
    with connected(endpoint) if endpoint else nullcontext() as remote:
        scored = report(
            observed, remote.judge if remote else RULE, settings.embedding_model, attempt.progress
        )
    with attempt.committing() as (session, job):
        evaluations.commit(session, job, scored)
