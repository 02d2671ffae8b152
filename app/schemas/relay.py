"""What the gateway and an interactive worker say to each other."""

from pydantic import Field

from factpatch.app.schemas.common import ProblemDetails, View
from factpatch.models.specs.completions import Piece, Prompt, Sampling

PATH = "/complete"
MEDIA_TYPE = "application/x-ndjson"


class Question(View):
    model: str
    revision: int
    prompts: list[Prompt]
    sampling: Sampling
    stream: bool = False

    @property
    def ref(self) -> str:
        return f"{self.model}@{self.revision}"


class Line(View):
    """One line of the answer. Unless the question is a stream, there is only one."""

    pieces: list[Piece] = Field(default_factory=list)
    error: ProblemDetails | None = None
    last: bool = True
