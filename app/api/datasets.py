from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Form, Request, Response, UploadFile
from fastapi.routing import APIRoute
from pydantic import Field, JsonValue
from sqlalchemy import select

from factpatch.app.api.params import Db, Id, Paging
from factpatch.app.intake.files import read_file
from factpatch.app.intake.limits import MOST_BYTES, check_size
from factpatch.app.schemas.common import Page
from factpatch.app.schemas.datasets import BadRow, Dataset, FileOptions
from factpatch.app.store import datasets
from factpatch.app.store.paging import Window, page
from factpatch.app.store.tables import DatasetRow

T = TypeVar("T")
_FORM_BYTES = 2**16


class _Limited(APIRoute):
    """Refuses a large upload before it is received. A dependency would run only afterwards."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle: Callable[[Request], Awaitable[Response]] = super().get_route_handler()

        async def limited(request: Request) -> Response:
            if (length := int(request.headers.get("content-length", 0))) > MOST_BYTES + _FORM_BYTES:
                check_size(length)
            return await handle(request)

        return limited


class Upload(FileOptions):
    file: UploadFile = Field(description="CSV, TSV, xlsx, JSON, JSON Lines or plain text.")


router = APIRouter(prefix="/datasets", tags=["datasets"], route_class=_Limited)


@router.post("", status_code=201)
def upload_dataset(
    form: Annotated[Upload, Form(media_type="multipart/form-data")], store: Db, response: Response
) -> Dataset:
    """Reads facts, questions or a corpus. With bad rows it is not `usable`, unless they are to be skipped."""
    check_size(form.file.size or 0)
    name = "".join(filter(str.isprintable, form.file.filename or ""))
    read = read_file(form.file.file.read(), name, form)
    dataset = datasets.of_items(
        store.blobs, read.kind, read.items, read.bad_rows, read.reading, name or None, read.row_numbers
    )
    response.headers["Location"] = f"/datasets/{dataset.id}"
    with store.transition() as session:
        return _view(datasets.add(session, dataset))


@router.get("")
def list_datasets(store: Db, window: Paging) -> Page[Dataset]:
    with store.read() as session:
        return page(session, select(DatasetRow), DatasetRow.seq, window, _view)


@router.get("/{id}")
def get_dataset(id: Id, store: Db) -> Dataset:
    with store.read() as session:
        return _view(datasets.get(session, id))


@router.get("/{id}/rows")
def list_dataset_rows(id: Id, store: Db, window: Paging) -> Page[JsonValue]:
    """The good rows as they were understood, in the file's order and without their empty fields."""
    return _page(datasets.content(store, id).rows, window)


@router.get("/{id}/bad-rows")
def list_bad_rows(id: Id, store: Db, window: Paging) -> Page[BadRow]:
    return _page([BadRow(**row) for row in datasets.content(store, id).bad_rows], window)


def _view(dataset: DatasetRow) -> Dataset:
    stored = {name: getattr(dataset, name) for name in ("id", "kind", "name", "size", "created_at")}
    return Dataset(**stored, **dataset.reading or {})


def _page(rows: Sequence[T], window: Window) -> Page[T]:
    start = window.cursor or 0
    end = start + window.limit
    return Page(items=list(rows[start:end]), next_cursor=str(end) if end < len(rows) else None)
