from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Form, Response, UploadFile
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, StreamingResponse

from factpatch.app.api import job_views
from factpatch.app.api.bodies import BodyRoute
from factpatch.app.api.params import Config, Db, Id, OfModel, Paging, PathName
from factpatch.app.api.problems import Responses
from factpatch.app.api.slow import Slow, when_finished
from factpatch.app.schemas.common import Page
from factpatch.app.schemas.exports import ExportRequest, ExportResult, ImportRequest, ImportResult
from factpatch.app.schemas.jobs import Job
from factpatch.app.store import exports, imports, jobs
from factpatch.models.specs.base import Text

router = APIRouter(tags=["exports"], route_class=BodyRoute)
Export = Job[ExportResult]
Import = Job[ImportResult]
_ZIP = "application/zip"
_FILE: Responses = {
    200: {"content": {_ZIP: {}}},
    206: {"content": {_ZIP: {}}, "description": "The `Range` asked for. A bucket's file comes whole."},
    400: {"content": {"text/plain": {}}, "description": "The `Range` cannot be read"},
    416: {"description": "The `Range` lies outside the file"},
}


@router.post("/exports", status_code=202, responses=when_finished(Export))
async def create_export(body: ExportRequest, slow: Slow, settings: Config) -> Export:
    """The result says which facts hold in the exported weights."""
    located = exports.located(body, settings.roots)
    return await slow.accept(Export, body, lambda session: exports.submit(session, located))


@router.get("/exports")
def list_exports(store: Db, window: Paging, model: OfModel = None) -> Page[Export]:
    return job_views.read_page(Export, store, jobs.matching(kind="export", model=model), window)


@router.get("/exports/{id}")
def get_export(id: Id, store: Db) -> Export:
    return job_views.read(Export, store, id, "export")


@router.get("/exports/{id}/download", response_class=FileResponse, responses=_FILE)
def download_export(id: Id, store: Db) -> Response:
    """The ZIP file. It is removed once nobody has fetched it for the grace period."""
    with store.read() as session:
        content, result = exports.file_of(session, store.blobs, id)
    headers = {
        "ETag": f'"{result.sha256}"',
        "Content-Disposition": f'attachment; filename="{result.filename}"',
    }
    if isinstance(content, Path):
        return FileResponse(content, headers=headers, media_type=_ZIP)
    return StreamingResponse(content, headers=headers | {"Content-Length": str(result.size)}, media_type=_ZIP)


@router.post("/models/{name}/import", status_code=202, responses=when_finished(Import))
async def import_bundle(
    name: PathName,
    file: UploadFile,
    slow: Slow,
    store: Db,
    replace: Annotated[bool, Form(description="Import even if that undoes the model's own edits.")] = False,
    note: Annotated[Text | None, Form()] = None,
) -> Import:
    """Appends a revision with the weights and facts of a patch bundle that was made for the same base."""
    bundle = await run_in_threadpool(imports.read, file.file)
    patch = await run_in_threadpool(imports.store_patch, store, name, bundle)
    origin = f"{bundle.manifest.model}@{bundle.manifest.revision}"
    body = ImportRequest(patch=patch, origin=origin, replace=replace, note=note or f"Imported from {origin}")
    return await slow.accept(Import, body, lambda session: imports.submit(session, name, body, bundle.facts))
