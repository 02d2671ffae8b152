from datetime import datetime
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from factpatch.app.schemas.common import View
from factpatch.models.specs.base import Phrase, Spec

Scope = Literal["read", "edit", "audit", "promote", "admin"]


class KeyRequest(Spec):
    name: Annotated[Phrase, Field(max_length=64)]
    scopes: Annotated[list[Scope], Field(min_length=1)]


class Key(View):
    name: str
    scopes: list[Scope]
    created_at: datetime
    revoked_at: datetime | None

    def has(self, *scopes: Scope) -> bool:
        """Any of them. `admin` stands for all."""
        return not {"admin", *scopes}.isdisjoint(self.scopes)


class SignIn(Spec):
    model_config = ConfigDict(json_schema_extra={"examples": [{"key": "fp_..."}]})

    key: Phrase


class Access(View):
    required: bool
    """Whether the service asks for API keys."""
    key: Key | None
    """The caller's, if it is valid."""
