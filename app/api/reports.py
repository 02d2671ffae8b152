from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from factpatch.app.api.params import Db, Id
from factpatch.app.reports import pages

router = APIRouter(tags=["audits"], default_response_class=HTMLResponse)


@router.get("/audits/{id}/report")
def download_audit_report(id: Id, store: Db) -> HTMLResponse:
    """One HTML file that needs nothing else, and has no scripts."""
    with store.read() as session:
        return _file(f"audit-{id}", pages.of_audit(session, id))


@router.get("/scans/{id}/report")
def download_scan_report(id: Id, store: Db) -> HTMLResponse:
    """One HTML file that needs nothing else, and has no scripts."""
    with store.read() as session:
        return _file(f"scan-{id}", pages.of_scan(session, id))


def _file(name: str, page: str) -> HTMLResponse:
    disposition = f'attachment; filename="{name}.html"'
    return HTMLResponse(
        page, headers={"Content-Disposition": disposition, "Content-Security-Policy": pages.POLICY}
    )
