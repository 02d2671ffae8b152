"""Users' facts, questions and corpora."""

import hashlib
import json
from collections.abc import Sequence
from itertools import count, groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from factpatch.app.errors import Invalid, NotFound
from factpatch.app.schemas.datasets import BadRow, DatasetKind, Reading, describe_rows
from factpatch.app.store.blobs import Blobs
from factpatch.app.store.db import Store
from factpatch.app.store.tables import DatasetRow, JobRow, Json
from factpatch.models.specs.evaluations import Case, MultipleChoice, Question
from factpatch.models.specs.facts import Fact, Query
from factpatch.models.specs.suites import Test


class Content(NamedTuple):
    kind: str
    rows: list[Any]
    bad_rows: list[Json]
    row_numbers: Sequence[int] = ()
    """The file's row of each good item. Earlier releases stored none."""


def get(session: Session, id: str) -> DatasetRow:
    dataset = _find(session, id)
    if dataset is None:
        raise NotFound("unknown-dataset", f"There is no dataset {id!r}. Upload one with POST /datasets.")
    return dataset


def of_kind(session: Session, id: str, *kinds: DatasetKind) -> DatasetRow:
    """The dataset, if it is fit for work."""
    dataset = get(session, id)
    if dataset.kind not in kinds:
        detail = f"The dataset {id} holds {dataset.kind}. Give one that holds {' or '.join(kinds)}."
        remedy = " Upload the file with `tests`." if kinds == ("tests",) else ""
        raise Invalid("wrong-dataset", detail + remedy)
    reading = Reading.model_validate(dataset.reading or {})
    if not reading.usable:
        raise Invalid(
            "bad-rows",
            f"The dataset {id} has bad rows. {describe_rows(reading.bad_rows, reading.bad_row_count)} "
            "Correct them, or upload the file again with `skip_bad_rows`.",
        )
    return dataset


def of_items(
    blobs: Blobs,
    kind: DatasetKind,
    items: Sequence[BaseModel | str],
    bad_rows: Sequence[BadRow] = (),
    reading: Reading | None = None,
    name: str | None = None,
    row_numbers: Sequence[int] = (),
) -> DatasetRow:
    """Stores the content, which is best done outside a transaction. `add` then records it."""
    rows = [item if isinstance(item, str) else item.model_dump(exclude_defaults=True) for item in items]
    content: dict[str, list[Any]] = {"rows": rows, "bad_rows": [row.model_dump() for row in bad_rows]}
    if row_numbers:
        content["row_numbers"] = list(row_numbers)
    blob = blobs.put(json.dumps(content, ensure_ascii=False).encode())
    reading = reading or Reading()
    id = hashlib.sha256(f"{kind}:{blob}:{reading.model_dump_json()}".encode()).hexdigest()[:32]
    size = sum(map(len, rows)) if kind == "text" else len(rows)
    return DatasetRow(id=id, kind=kind, name=name, size=size, blob=blob, reading=reading.model_dump())


def of_facts(blobs: Blobs, facts: Sequence[Fact]) -> DatasetRow:
    return of_items(blobs, "facts", facts)


def add(session: Session, dataset: DatasetRow) -> DatasetRow:
    if known := _find(session, dataset.id):
        return known
    session.add(dataset)
    session.flush()
    return dataset


def content(store: Store, id: str, *kinds: DatasetKind) -> Content:
    """With `kinds`, only if it is fit for work. The file is read with no transaction open, since on an older
    SQLite even a reader holds up all writes."""
    with store.read() as session:
        dataset = of_kind(session, id, *kinds) if kinds else get(session, id)
    return Content(dataset.kind, **json.loads(store.blobs.get(dataset.blob)))


def skipped(session: Session, job: JobRow) -> dict[str, Any]:
    """The fields of `SkippedRows`, for the result of a job that may have named a dataset."""
    id = job.request.get("dataset")
    reading = Reading.model_validate((id and get(session, id).reading) or {})
    return {"skipped_count": reading.bad_row_count, "skipped": reading.bad_rows}


def read_text(store: Store, id: str) -> str:
    return "\n\n".join(content(store, id, "text").rows)


def read_cases(store: Store, id: str, limit: int | None = None) -> list[Case]:
    """`limit` counts the file's good rows, of which one may hold several facts."""
    found = content(store, id, "facts")
    by_row = groupby(zip(found.row_numbers or count(), found.rows, strict=False), itemgetter(0))
    return [Case(**row) for _, own in islice(by_row, limit) for _, row in own]


def read_facts(store: Store, id: str) -> list[Fact]:
    return [Fact(**_only(Fact, row)) for row in content(store, id, "facts").rows]


def read_queries(store: Store, id: str) -> list[Query]:
    return [Query(**_only(Query, row)) for row in content(store, id, "facts", "prompts", "questions").rows]


def read_questions(store: Store, id: str) -> list[Question]:
    found = content(store, id, "questions", "facts")
    return [Case(**row).question() if found.kind == "facts" else Question(**row) for row in found.rows]


def read_choices(store: Store, id: str) -> list[MultipleChoice]:
    return [MultipleChoice(**row) for row in content(store, id, "choices").rows]


def read_tests(store: Store, id: str) -> list[Test]:
    return [Test(**row) for row in content(store, id, "tests").rows]


def _only(shape: type[BaseModel], row: dict[str, Any]) -> dict[str, Any]:
    return {name: row[name] for name in row.keys() & shape.model_fields.keys()}


def _find(session: Session, id: str) -> DatasetRow | None:
    return session.scalar(select(DatasetRow).where(DatasetRow.id == id))
