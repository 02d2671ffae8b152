"""Whole results as files, with a row for each fact."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response

from factpatch.app.api.params import Db, Id
from factpatch.app.api.problems import Responses
from factpatch.app.errors import Conflict
from factpatch.app.schemas.jobs import JobKind
from factpatch.app.store import jobs
from factpatch.app.store.db import Store
from factpatch.app.store.tables import Json

router = APIRouter()
Format = Annotated[Literal["json", "csv"], Query(description="JSON is the whole result; CSV is a table.")]

_FILE: Responses = {200: {"content": {"application/json": {}, "text/csv": {}}}}
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


@router.get("/edits/{id}/download", tags=["edits"], responses=_FILE)
def download_edit(id: Id, store: Db, format: Format = "json") -> Response:
    """What became of each fact, with its `ref`. A rejected edit keeps none, whatever their `status`."""
    result = _whole(store, id, "edit")
    shared = {"outcome": result["outcome"], "revision": result["revision"]}
    return _file(f"edit-{id}", format, result, [shared | fact for fact in result["facts"]])


@router.get("/audits/{id}/download", tags=["audits"], responses=_FILE)
def download_audit(id: Id, store: Db, format: Format = "json") -> Response:
    """Each fact's verdict, with its `ref`. Only JSON has the evidence."""
    result = _whole(store, id, "audit")
    return _file(f"audit-{id}", format, result, result["facts"])


@router.get("/evaluations/{id}/download", tags=["evaluations"], responses=_FILE)
def download_evaluation(
    id: Id, store: Db, format: Format = "json", table: Literal["facts", "scores"] = "facts"
) -> Response:
    """In CSV, each fact's scores with its `ref`, or with `table=scores` the overall ones."""
    result = _whole(store, id, "evaluation")
    return _file(f"evaluation-{id}", format, result, result[table])


def _whole(store: Store, id: str, kind: JobKind) -> Json:
    with store.read() as session:
        job = jobs.get(session, id, kind)
        if job.result is None:
            raise Conflict("no-result", f"The {kind} has no result: its status is {job.status}.")
        asked = {"id": job.id, "model": job.model, "request": job.request}
        return asked | job.result | {"facts": list(jobs.result_facts(session, id))}


def _file(name: str, format: str, result: Json, rows: Sequence[Json]) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}.{format}"'}
    if format == "json":
        return Response(json.dumps(result, ensure_ascii=False), 200, headers, "application/json")
    # Without the byte-order mark, Excel reads UTF-8 as the system's code page.
    return Response(as_csv(rows).encode("utf-8-sig"), 200, headers, "text/csv")


def as_csv(rows: Sequence[Json]) -> str:
    flat = [dict(_cells(row)) for row in rows]
    columns = sorted(dict.fromkeys(name for row in flat for name in row), key=lambda name: name != "ref")
    # A group that is null in one row and filled in another has only its parts as columns.
    groups = {name.rpartition(".")[0] for name in columns}
    text = io.StringIO()
    # Quoted, so that a spreadsheet which splits at semicolons cannot start a cell in the middle of a text.
    writer = csv.DictWriter(
        text, [c for c in columns if c not in groups], extrasaction="ignore", quoting=csv.QUOTE_NONNUMERIC
    )
    writer.writeheader()
    writer.writerows(flat)
    return text.getvalue()


def _cells(row: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in row.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{name}.")
        elif isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
            yield prefix + name, f"'{value}"
        elif not isinstance(value, list):
            yield prefix + name, value
