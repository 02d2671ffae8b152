from pydantic import TypeAdapter

from factpatch.app.schemas.builds import BuildResult
from factpatch.app.schemas.common import split_ref
from factpatch.app.store import builds
from factpatch.models.builders import build
from factpatch.models.lm.model import LanguageModel
from factpatch.models.memory import statistics_size
from factpatch.models.specs.needs import Need, NeuronsNeed, StatisticsNeed
from factpatch.workers import estimates
from factpatch.workers.attempt import Attempt
from factpatch.workers.supplies import StoredCheckpoints, opened, weights_of
from factpatch.workers.worker import Worker

_NEED = TypeAdapter[Need](Need)


def run(attempt: Attempt) -> None:
    need = _NEED.validate_python(attempt.claim.request)
    weights = weights_of(attempt, attempt.claim.model, attempt.claim.revision)
    named = need.reference if need.kind == "controls" else None
    compared = [weights_of(attempt, *split_ref(named))] if named else []
    with opened(attempt, weights, *compared) as [revision, *references]:
        if isinstance(need, StatisticsNeed | NeuronsNeed):
            _admit_statistics(attempt.worker, revision.lm, need.layers)
        reference = next(iter(references), None)
        artifact = build(need, revision, attempt.progress, StoredCheckpoints(attempt), reference=reference)
    result = BuildResult(artifact=attempt.worker.loaded.save(artifact), summary=artifact.summary)
    with attempt.committing() as (session, job):
        builds.commit(session, job, weights.base, result)


def _admit_statistics(worker: Worker, lm: LanguageModel, layers: list[int]) -> None:
    size = statistics_size(lm.key_width, len(layers))
    worker.store.blobs.demand_room(size, f"Storing the statistics of {len(layers)} layers")
    for peak in estimates.of_collecting(lm.key_width, len(layers)):
        worker.loaded.admit([*estimates.of_models([lm]), *peak])
