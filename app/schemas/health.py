from datetime import datetime
from typing import Literal

from factpatch.app.schemas.common import Lane, View


class Health(View):
    status: Literal["ok"] = "ok"
    version: str


class Worker(View):
    id: str
    host: str
    pid: int
    lanes: list[Lane]
    takes: list[str] | None
    """The models whose work it takes. Null for any."""
    models: list[str]
    """The models that it has loaded."""
    job: str | None = None
    started_at: datetime
    seen_at: datetime
