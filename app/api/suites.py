from fastapi import APIRouter

from factpatch.app.api import job_views
from factpatch.app.api.bodies import BodyRoute
from factpatch.app.api.params import Author, Db, Id, OfModel, Paging, PathName, PathRef
from factpatch.app.api.slow import Slow, when_finished
from factpatch.app.schemas.common import Page, TagName, split_ref
from factpatch.app.schemas.jobs import Job
from factpatch.app.schemas.suites import Suite, SuiteRequest, TestRequest, TestResult
from factpatch.app.store import datasets, jobs, limits, models, suites

router = APIRouter(tags=["suites"], route_class=BodyRoute)
TestJob = Job[TestResult]


@router.get("/models/{name}/suites")
def list_suites(name: PathRef, store: Db) -> Page[Suite]:
    """Each with its result for that revision."""
    name, wanted = split_ref(name)
    with store.read() as session:
        number = models.revision_number(models.get(session, name), wanted)
        shown = [suites.show(session, suite, number) for suite in suites.of(session, name)]
        return Page(items=shown, next_cursor=None)


@router.put("/models/{name}/suites/{suite}")
def put_suite(name: PathName, suite: TagName, body: SuiteRequest, store: Db, author: Author) -> Suite:
    """Makes the suite or changes it. Results for other tests or another baseline no longer count."""
    limits.check_request(body.model_dump(mode="json"))
    stored = datasets.of_items(store.blobs, "tests", body.tests) if body.tests else None
    with store.transition(author) as session:
        if stored:
            body = body.model_copy(update={"dataset": datasets.add(session, stored).id})
        return suites.show(session, suites.put(session, models.ready(session, name), suite, body))


@router.delete("/models/{name}/suites/{suite}")
def delete_suite(name: PathName, suite: TagName, store: Db) -> Suite:
    """409 while a tag or the model's checks require it."""
    with store.transition() as session:
        return suites.show(session, suites.delete(session, models.get(session, name), suite))


@router.post("/tests", status_code=202, responses=when_finished(TestJob))
async def create_test(body: TestRequest, slow: Slow) -> TestJob:
    """Runs suites on a revision. The job succeeds even if tests fail."""
    return await slow.accept(TestJob, body, lambda session: suites.submit(session, body))


@router.get("/tests")
def list_tests(store: Db, window: Paging, model: OfModel = None) -> Page[TestJob]:
    return job_views.read_page(TestJob, store, jobs.matching(kind="test", model=model), window)


@router.get("/tests/{id}")
def get_test(id: Id, store: Db) -> TestJob:
    return job_views.read(TestJob, store, id, "test")
