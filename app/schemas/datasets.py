from datetime import datetime
from typing import Literal

from factpatch.app.schemas.common import View

DatasetKind = Literal["text", "facts"]


class Dataset(View):
    id: str
    """It follows from the content, so the same content always has the same id."""
    kind: DatasetKind
    name: str | None
    size: int
    """Characters of a text, or the number of facts."""
    created_at: datetime
