"""Names, pages and problem details."""

import re
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue

Lane = Literal["interactive", "batch"]
LANES: tuple[Lane, ...] = ("interactive", "batch")
NO_REFERENCE = "none"
FACTS_IN_RESULT = 100
T = TypeVar("T")

_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
_REF = _NAME + r"(@[0-9]{1,9})?"


def check_name(name: str) -> str:
    if not re.fullmatch(_NAME, name):
        raise ValueError("use 1 to 64 letters, digits, dots, dashes or underscores, starting with no symbol")
    if name == NO_REFERENCE:
        raise ValueError(f"audits use {NO_REFERENCE!r} for no reference; choose another name")
    return name


def check_ref(ref: str) -> str:
    if not re.fullmatch(_REF, ref):
        raise ValueError("give a registered model's name, such as gpt2, or one of its revisions, gpt2@3")
    return ref


def split_ref(ref: str) -> tuple[str, int | None]:
    name, _, number = ref.partition("@")
    return name, int(number) if number else None


Name = Annotated[str, AfterValidator(check_name), Field(json_schema_extra={"pattern": f"^{_NAME}$"})]
ModelRef = Annotated[str, AfterValidator(check_ref), Field(json_schema_extra={"pattern": f"^{_REF}$"})]
RevisionNumber = Annotated[int, Field(ge=0, lt=10**9)]


class View(BaseModel):
    """A reply. It ignores unknown fields, so that a client can read a newer service."""

    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)


class GenericView(View):
    """pydantic looks for a generic model's docstrings in the wrong source, so these use `description`."""

    model_config = ConfigDict(use_attribute_docstrings=False)


class Page(GenericView, Generic[T]):
    items: list[T]
    next_cursor: str | None = Field(description="Send it as `cursor` for the next page. Null on the last.")


class FieldError(View):
    field: str
    """A path into the request, such as `facts.3.subject`."""
    message: str
    value: JsonValue = None
    limit: JsonValue = None


class ProblemDetails(View):
    """RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    code: str
    """A stable name for the cause."""
    detail: str
    errors: list[FieldError] = Field(default_factory=list)
