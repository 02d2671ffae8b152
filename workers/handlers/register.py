from factpatch.app import sources
from factpatch.app.store import builds, models
from factpatch.models.lm import loading
from factpatch.workers.attempt import Attempt
from factpatch.workers.loaded import fetch


def run(attempt: Attempt) -> None:
    settings = attempt.worker.settings
    # A worker may see other files than the gateway did, so the roots are checked here too.
    source = sources.resolve(attempt.claim.request["source"], settings.roots)
    folder = fetch(source, None, attempt.progress)
    if sources.is_folder(source):
        sources.check_links(folder, settings.roots)
    attempt.progress("inspecting", 0, 1)
    checkpoint = loading.tried(folder)
    attempt.progress("inspecting", 1, 1)
    with attempt.committing() as (session, job):
        models.pin(session, job, checkpoint)
        # A worker that also answers questions would keep them waiting for work that nobody asked for.
        if settings.prepare and "interactive" not in settings.lanes:
            builds.prepare(session, job.model)
