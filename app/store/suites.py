"""A model's test suites, their results, and the tags that require them."""

import hashlib
from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from factpatch.app.errors import Conflict, Invalid, NotFound
from factpatch.app.schemas.suites import Suite, SuiteRequest, SuiteResult, TestRequest, TestResult
from factpatch.app.store import datasets, jobs, lineage, models
from factpatch.app.store.db import author_of
from factpatch.app.store.tables import JobRow, ModelRow, SuiteResultRow, SuiteRow, now
from factpatch.models.specs.suites import SuiteReport

_USUAL_TOKENS = 32


def of(session: Session, model: str) -> Sequence[SuiteRow]:
    return sorted(session.scalars(select(SuiteRow).filter_by(model=model)), key=lambda suite: suite.name)


def get(session: Session, model: str, name: str) -> SuiteRow:
    suite = session.get(SuiteRow, (model, name))
    if suite is None:
        detail = f"{model} has no suite {name!r}. GET /models/{model}/suites lists them."
        raise NotFound("unknown-suite", detail)
    return suite


def show(session: Session, suite: SuiteRow, revision: int | None = None) -> Suite:
    result = None if revision is None else _result(session, suite, revision)
    shown = result and SuiteResult(**result.report, job=result.job)
    size = datasets.get(session, suite.dataset).size
    return Suite.model_validate(vars(suite) | {"size": size, "result": shown})


def put(session: Session, model: ModelRow, name: str, request: SuiteRequest) -> SuiteRow:
    """The request's tests have been stored as its dataset."""
    suite = session.get(SuiteRow, (model.name, name))
    if suite is None and request.dataset is None:
        detail = f"{model.name} has no suite {name!r} yet. Give its `tests` or a `dataset`."
        raise Invalid("no-tests", detail, field="dataset")
    suite = suite or SuiteRow(
        model=model.name, name=name, baseline=model.head, max_tokens=_USUAL_TOKENS, required_by=[]
    )
    if request.dataset is not None:
        suite.dataset = datasets.of_kind(session, request.dataset, "tests").id
    if request.baseline is not None:
        suite.baseline = models.revision_number(model, request.baseline)
    if request.required_by is not None:
        suite.required_by = sorted(set(request.required_by))
    suite.max_tokens = request.max_tokens or suite.max_tokens
    decisive = f"{suite.dataset} {lineage.row(session, model.name, suite.baseline).origin} {suite.max_tokens}"
    suite.version = hashlib.sha256(decisive.encode()).hexdigest()[:16]
    suite.author, suite.changed_at = author_of(session), now()
    session.add(suite)
    return suite


def delete(session: Session, model: ModelRow, name: str) -> SuiteRow:
    suite = get(session, model.name, name)
    users = [f"the tag {tag}" for tag in suite.required_by]
    users += ["the model's checks"] * (name in models.settings(model).checks.suites)
    if users:
        detail = f"The suite {name} is required by {' and '.join(users)}. Lift that first."
        raise Conflict("suite-required", detail)
    session.delete(suite)
    return suite


def demand_passed(session: Session, model: str, tag: str, revision: int) -> None:
    """Call it in the transition that moves the tag, so that no suite can change in between."""
    required = [suite for suite in of(session, model) if tag in suite.required_by]
    results = {suite.name: _result(session, suite, revision) for suite in required}
    failed = [
        f"{result.failed} of the {result.report['tests']} tests of the suite {name}"
        for name, result in results.items()
        if result and result.failed
    ]
    if failed:
        detail = f"{model}@{revision} cannot get the tag {tag}: it fails {' and '.join(failed)}."
        raise Conflict("suite-failed", detail)
    if untested := [name for name, result in results.items() if result is None]:
        raise Conflict(
            "suite-not-run",
            f"{model}@{revision} cannot get the tag {tag} until it has passed {', '.join(untested)}. "
            f"Test it first: `factpatch test {model}@{revision}`.",
        )


def passes(session: Session, model: str, origins: Collection[int]) -> dict[int, dict[str, bool]]:
    """By origin and suite, for the suites as they are now."""
    row = SuiteResultRow
    query = select(row.origin, row.suite, row.failed).join(SuiteRow, _is_current)
    found: dict[int, dict[str, bool]] = {origin: {} for origin in origins}
    for origin, suite, failed in session.execute(query.where(row.model == model, row.origin.in_(origins))):
        found[origin][suite] = not failed
    return found


def submit(session: Session, request: TestRequest) -> JobRow:
    name, number = models.resolve(session, request.model)
    chosen = [get(session, name, each) for each in dict.fromkeys(request.suites)] or of(session, name)
    if not chosen:
        raise Invalid("no-suites", f"{name} has no test suites. Add one first.", field="suites")
    asked = request.model_copy(update={"suites": [suite.name for suite in chosen]})
    label = f"testing {name}@{number}"
    return jobs.add(session, asked, kind="test", label=label, model=name, revision=number, lane="batch")


def commit(session: Session, job: JobRow, revision: int, reports: Sequence[SuiteReport]) -> None:
    record(session, job, revision, reports)
    passed = not any(report.failed for report in reports)
    jobs.succeed(session, job, TestResult(revision=revision, passed=passed, suites=list(reports)))


def record(session: Session, job: JobRow, revision: int, reports: Iterable[SuiteReport]) -> None:
    """For the revision's weights, so that a rollback has the results of what it restores."""
    for report in reports:
        origin = lineage.row(session, job.model, revision).origin
        key = {"model": job.model, "origin": origin, "suite": report.suite, "version": report.version}
        session.merge(SuiteResultRow(**key, job=job.id, failed=report.failed, report=report.model_dump()))


_is_current = (
    (SuiteRow.model == SuiteResultRow.model)
    & (SuiteRow.name == SuiteResultRow.suite)
    & (SuiteRow.version == SuiteResultRow.version)
)


def _result(session: Session, suite: SuiteRow, revision: int) -> SuiteResultRow | None:
    origin = lineage.row(session, suite.model, revision).origin
    return session.get(SuiteResultRow, (suite.model, origin, suite.name, suite.version))
