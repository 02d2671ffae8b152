"""Users' facts, questions and corpora."""

import hashlib
import json
from collections.abc import Sequence
from itertools import count, groupby, islice
from operator import itemgetter
from typing import Any

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from factpatch.app.errors import Invalid, NotFound
from factpatch.app.schemas.datasets import BadRow, DatasetKind, Reading, describe_rows
from factpatch.app.store.blobs import Blobs
from factpatch.app.store.tables import DatasetRow, JobRow
from factpatch.models.specs.evaluations import Case, MultipleChoice, Question
from factpatch.models.specs.facts import Fact, Query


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
        raise Invalid("wrong-dataset", detail)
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


def content(blobs: Blobs, dataset: DatasetRow, part: str = "rows") -> list[Any]:
    return _parts(blobs, dataset)[part]


def numbered_rows(session: Session, blobs: Blobs, id: str) -> tuple[list[int], list[BadRow]]:
    """The file's row of each good item, and its bad rows. Earlier releases stored no numbers for the good."""
    parts = _parts(blobs, get(session, id))
    return parts.get("row_numbers", []), [BadRow(**row) for row in parts["bad_rows"]]


def skipped(session: Session, job: JobRow) -> dict[str, Any]:
    """The fields of `SkippedRows`, for the result of a job that may have named a dataset."""
    id = job.request.get("dataset")
    reading = Reading.model_validate((id and get(session, id).reading) or {})
    return {"skipped_count": reading.bad_row_count, "skipped": reading.bad_rows}


def read_text(session: Session, blobs: Blobs, id: str) -> str:
    return "\n\n".join(content(blobs, of_kind(session, id, "text")))


def read_cases(session: Session, blobs: Blobs, id: str, limit: int | None = None) -> list[Case]:
    """`limit` counts the file's good rows, of which one may hold several facts."""
    parts = _parts(blobs, of_kind(session, id, "facts"))
    by_row = groupby(zip(parts.get("row_numbers") or count(), parts["rows"], strict=False), itemgetter(0))
    return [Case(**row) for _, own in islice(by_row, limit) for _, row in own]


def read_facts(session: Session, blobs: Blobs, id: str) -> list[Fact]:
    return [Fact(**_only(Fact, row)) for row in content(blobs, of_kind(session, id, "facts"))]


def read_queries(session: Session, blobs: Blobs, id: str) -> list[Query]:
    rows = content(blobs, of_kind(session, id, "facts", "prompts", "questions"))
    return [Query(**_only(Query, row)) for row in rows]


def read_questions(session: Session, blobs: Blobs, id: str) -> list[Question]:
    dataset = of_kind(session, id, "questions", "facts")
    rows = content(blobs, dataset)
    return [Case(**row).question() if dataset.kind == "facts" else Question(**row) for row in rows]


def read_choices(session: Session, blobs: Blobs, id: str) -> list[MultipleChoice]:
    return [MultipleChoice(**row) for row in content(blobs, of_kind(session, id, "choices"))]


def _parts(blobs: Blobs, dataset: DatasetRow) -> dict[str, list[Any]]:
    return dict(json.loads(blobs.get(dataset.blob)))


def _only(shape: type[BaseModel], row: dict[str, Any]) -> dict[str, Any]:
    return {name: row[name] for name in row.keys() & shape.model_fields.keys()}


def _find(session: Session, id: str) -> DatasetRow | None:
    return session.scalar(select(DatasetRow).where(DatasetRow.id == id))
