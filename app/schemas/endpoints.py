from typing import Annotated

from pydantic import Field

from factpatch.app.schemas.common import View
from factpatch.models.specs.base import Spec


class Endpoint(Spec):
    """An OpenAI-compatible service that the operator has named in the settings."""

    url: Annotated[str, Field(pattern=r"^https?://[^\s/]+")]
    """Up to and with `/v1`."""
    model: str
    api_key: Annotated[str | None, Field(repr=False, pattern=r"^[!-~]+$")] = None
    top_logprobs: Annotated[int, Field(ge=5, le=1000)] = 10
    """How many of the likeliest tokens it will list."""


class ListedEndpoint(View):
    name: str
    model: str
