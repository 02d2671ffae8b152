from factpatch.app import sources
from factpatch.app.store import models
from factpatch.models.lm import loading
from factpatch.workers.attempt import Attempt
from factpatch.workers.loaded import fetch


def run(attempt: Attempt) -> None:
    # A worker may see other files than the gateway did, so the roots are checked here too.
    source = sources.resolve(attempt.claim.request["source"], attempt.worker.settings.roots)
    folder = fetch(source, None, attempt.progress)
    if sources.is_folder(source):
        sources.check_links(folder, attempt.worker.settings.roots)
    attempt.progress("inspecting", 0, 1)
    checkpoint = loading.tried(folder)
    attempt.progress("inspecting", 1, 1)
    with attempt.committing() as (session, job):
        models.pin(session, job, checkpoint)
