"""Whole results as files, with a row for each fact and for each skipped row of its dataset."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from math import inf
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response

from factpatch.app.api.params import Db, Id
from factpatch.app.api.problems import Responses
from factpatch.app.errors import Conflict
from factpatch.app.schemas.datasets import BadRow
from factpatch.app.schemas.jobs import JobKind
from factpatch.app.store import datasets, jobs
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
    rows = [*result["facts"], *_skipped(result, "status")]
    return _file(f"edit-{id}", format, result, [shared | row for row in rows])


@router.get("/audits/{id}/download", tags=["audits"], responses=_FILE)
def download_audit(id: Id, store: Db, format: Format = "json") -> Response:
    """Each fact's verdict, with its `ref`. Only JSON has the evidence."""
    result = _whole(store, id, "audit")
    return _file(f"audit-{id}", format, result, [*result["facts"], *_skipped(result, "verdict")])


@router.get("/evaluations/{id}/download", tags=["evaluations"], responses=_FILE)
def download_evaluation(
    id: Id, store: Db, format: Format = "json", table: Literal["facts", "scores"] = "facts"
) -> Response:
    """In CSV, each fact's scores with its `ref`, or with `table=scores` the overall ones."""
    result = _whole(store, id, "evaluation")
    rows = result["scores"] if table == "scores" else [*result["facts"], *_skipped(result, "edit")]
    return _file(f"evaluation-{id}", format, result, rows)


def _whole(store: Store, id: str, kind: JobKind) -> Json:
    with store.read() as session:
        job = jobs.get(session, id, kind)
        if job.result is None:
            raise Conflict("no-result", f"The {kind} has no result: its status is {job.status}.")
        asked = {"id": job.id, "model": job.model, "request": job.request}
        whole: Json = asked | job.result | {"facts": list(jobs.result_facts(session, id))}
    if dataset := whole["request"].get("dataset"):
        file = datasets.content(store, dataset)
        if numbers := file.row_numbers:
            numbered = [fact | {"row": n} for fact, n in zip(whole["facts"], numbers, strict=False)]
            # Those that `replace` wrote again have no row.
            whole["facts"] = numbered + whole["facts"][len(numbered) :]
        bad = [BadRow(**row).model_dump() for row in file.bad_rows]
        whole |= {"skipped_count": len(bad), "skipped": bad}
    return whole


def _skipped(result: Json, column: str) -> list[Json]:
    """The file's bad rows, as rows of the table. `column` is the one that says what became of a fact."""
    used = [fact.get("row", inf) for fact in result["facts"]]
    last = max(used, default=inf) if result["request"].get("limit") else inf
    return [
        {name: row[name] for name in ("ref", "prompt", "target", "row")}
        | {column: "skipped", "problem": row["message"]}
        for row in result.get("skipped", ())
        if row["row"] <= last
    ]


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
    writer.writerows(sorted(flat, key=lambda row: row.get("row", inf)))
    return text.getvalue()


def _cells(row: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in row.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{name}.")
        elif isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
            yield prefix + name, f"'{value}"
        elif not isinstance(value, list):
            yield prefix + name, value
