from fastapi import APIRouter, Response, UploadFile
from sqlalchemy import select

from factpatch.app.api.params import Db, Id, Paging
from factpatch.app.intake.corpus import read_corpus
from factpatch.app.schemas.common import Page
from factpatch.app.schemas.datasets import Dataset
from factpatch.app.store import datasets
from factpatch.app.store.paging import page
from factpatch.app.store.tables import DatasetRow

router = APIRouter(prefix="/datasets", tags=["datasets"])


@router.post("", status_code=201)
def upload_dataset(file: UploadFile, store: Db, response: Response) -> Dataset:
    """Stores a UTF-8 plain-text corpus. An edit gives its id as `options.corpus`."""
    name = "".join(filter(str.isprintable, file.filename or ""))
    dataset = datasets.of_text(store.blobs, read_corpus(file.file.read(), name), name or None)
    response.headers["Location"] = f"/datasets/{dataset.id}"
    with store.transition() as session:
        return Dataset.model_validate(datasets.add(session, dataset))


@router.get("")
def list_datasets(store: Db, window: Paging) -> Page[Dataset]:
    with store.read() as session:
        return page(session, select(DatasetRow), DatasetRow.seq, window, Dataset.model_validate)


@router.get("/{id}")
def get_dataset(id: Id, store: Db) -> Dataset:
    with store.read() as session:
        return Dataset.model_validate(datasets.get(session, id))
