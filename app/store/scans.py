"""A scan's way into the queue, and its stored findings."""

from sqlalchemy.orm import Session

from factpatch.app.errors import Invalid
from factpatch.app.schemas.audits import Examined
from factpatch.app.schemas.common import FACTS_IN_RESULT, split_ref
from factpatch.app.schemas.scans import ScanRequest, ScanResult
from factpatch.app.store import audits, datasets, jobs, models
from factpatch.app.store.db import Store
from factpatch.app.store.tables import JobRow
from factpatch.models.specs.scans import ScanReport


def with_subjects(store: Store, request: ScanRequest) -> ScanRequest:
    if request.dataset is None:
        return request
    return request.model_copy(update={"subjects": _subjects(store, request.dataset)})


def submit(session: Session, request: ScanRequest) -> JobRow:
    _check_prompts(request.prompts or [])
    name, named = split_ref(request.model)
    model, registering = models.usable(session, name)
    revision = models.revision_number(model, named)
    if request.adapter is not None and request.reference is None:
        reference: str | None = f"{name}@{revision}"
    else:
        reference = audits.pin_reference(session, request.reference, name, revision)
    if reference is None:
        raise audits.needs_reference("A scan")
    return jobs.add(
        session,
        request.model_copy(update={"reference": reference}),
        kind="scan",
        label=f"scanning {name}@{revision}",
        model=name,
        revision=revision,
        lane="batch",
        waiting_for=registering,
    )


def commit(session: Session, job: JobRow, report: ScanReport, files: Examined) -> None:
    added = {
        "files": files,
        "revision": job.revision,
        "reference": job.request["reference"],
        "suspects": sum(candidate.suspect for candidate in report.candidates),
        "candidates": report.candidates[:FACTS_IN_RESULT],
    }
    jobs.succeed(session, job, ScanResult.model_validate(dict(report) | added), report.candidates)


def _check_prompts(prompts: list[str]) -> None:
    """Here and not in the spec, which must still read the scans that are stored."""
    for index, prompt in enumerate(prompts):
        if "{}" not in prompt:
            detail = (
                f"The prompt {prompt!r} would be the same for every subject. Put {{}} where the subject goes."
            )
            raise Invalid("invalid-request", detail, field=f"prompts.{index}", value=prompt)


def _subjects(store: Store, dataset: str) -> list[str]:
    """A text has one on each line. A table of subjects alone is stored as a text."""
    with store.read() as session:
        kind = datasets.get(session, dataset).kind
    if kind == "text":
        found = [line.strip() for line in datasets.read_text(store, dataset).splitlines()]
    else:
        found = [fact.subject or "" for fact in datasets.read_queries(store, dataset)]
    if subjects := list(dict.fromkeys(filter(None, found))):
        return subjects
    detail = "No row of the dataset has a subject. Give it a subject column, or list the subjects alone."
    raise Invalid("no-subjects", detail, field="dataset", value=dataset)
