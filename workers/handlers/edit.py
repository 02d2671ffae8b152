from contextlib import suppress

from factpatch.app.endpoints import named
from factpatch.app.store import edits, revisions
from factpatch.models.editing.edit import edit
from factpatch.models.probes.suggestions import with_suggestions
from factpatch.models.specs.edits import EditSpec
from factpatch.workers import estimates
from factpatch.workers.attempt import Attempt
from factpatch.workers.endpoints import connected
from factpatch.workers.history import editable
from factpatch.workers.supplies import Missing, opened, weights_of


def run(attempt: Attempt) -> None:
    claim, worker = attempt.claim, attempt.worker
    parent = weights_of(attempt, claim.model, None)
    if claim.revision is not None and claim.revision != parent.revision:
        raise revisions.head_moved(claim.model, claim.revision)
    spec = _with_writer(attempt, claim.spec(EditSpec))
    with opened(attempt, parent) as [revision]:
        # With no calibration the layers are unknown. The edit asks for it itself, once its facts are checked.
        with suppress(Missing):
            for peak in estimates.of_edit(revision, spec):
                worker.loaded.admit([*estimates.of_models([revision.lm]), *peak])
        report, patch = edit(editable(worker, revision, parent), spec, attempt.progress)
    stored = None if patch is None else worker.store.blobs.put(patch.to_bytes())
    with attempt.committing() as (session, job):
        edits.commit(session, job, parent.revision, report, stored)


def _with_writer(attempt: Attempt, spec: EditSpec) -> EditSpec:
    """Before the model is held, since the writer may be a model that this worker serves."""
    request = attempt.claim.request
    if request.get("writer") is None or "writer_model" in request:
        return spec
    endpoint = named(attempt.worker.settings, request["writer"], "writer")
    with connected(endpoint, attempt.progress) as remote:
        facts = with_suggestions(spec.facts, remote.suggestions(spec.facts))
    with attempt.committing() as (_, job):
        edits.keep_suggestions(job, facts, endpoint.model)
    return spec.model_copy(update={"facts": facts})
