"""Users' corpora and training facts."""

import hashlib

from pydantic import TypeAdapter
from sqlalchemy import select
from sqlalchemy.orm import Session

from factpatch.app.errors import Invalid, NotFound
from factpatch.app.schemas.datasets import DatasetKind
from factpatch.app.store.blobs import Blobs
from factpatch.app.store.tables import DatasetRow
from factpatch.models.specs.facts import Fact

_FACTS = TypeAdapter(list[Fact])


def get(session: Session, id: str) -> DatasetRow:
    dataset = _find(session, id)
    if dataset is None:
        raise NotFound("unknown-dataset", f"There is no dataset {id!r}. Upload one with POST /datasets.")
    return dataset


def of_kind(session: Session, id: str, kind: DatasetKind) -> DatasetRow:
    dataset = get(session, id)
    if dataset.kind != kind:
        raise Invalid("wrong-dataset", f"The dataset {id} holds {dataset.kind}. Give one that holds {kind}.")
    return dataset


def of_text(blobs: Blobs, text: str, name: str | None) -> DatasetRow:
    """Stores the content, which is best done outside a transaction. `add` then records it."""
    return _row("text", blobs.put(text.encode()), len(text), name)


def of_facts(blobs: Blobs, facts: list[Fact]) -> DatasetRow:
    return _row("facts", blobs.put(_FACTS.dump_json(facts)), len(facts), None)


def add(session: Session, dataset: DatasetRow) -> DatasetRow:
    if known := _find(session, dataset.id):
        return known
    session.add(dataset)
    session.flush()
    return dataset


def read_text(session: Session, blobs: Blobs, id: str) -> str:
    return blobs.get(of_kind(session, id, "text").blob).decode()


def read_facts(session: Session, blobs: Blobs, id: str) -> list[Fact]:
    return _FACTS.validate_json(blobs.get(of_kind(session, id, "facts").blob))


def _find(session: Session, id: str) -> DatasetRow | None:
    return session.scalar(select(DatasetRow).where(DatasetRow.id == id))


def _row(kind: DatasetKind, blob: str, size: int, name: str | None) -> DatasetRow:
    id = hashlib.sha256(f"{kind}:{blob}".encode()).hexdigest()[:32]
    return DatasetRow(id=id, kind=kind, name=name, size=size, blob=blob)
