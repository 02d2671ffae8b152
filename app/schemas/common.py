"""Names, pages and problem details."""

import re
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue

Lane = Literal["interactive", "batch"]
FateStatus = Literal["reverted", "rolled_back", "replaced", "applied", "outdated"]
LANES: tuple[Lane, ...] = ("interactive", "batch")
NO_REFERENCE = "none"
FACTS_IN_RESULT = 100
T = TypeVar("T")

_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
_TAG = r"[A-Za-z][A-Za-z0-9._-]{0,63}"
_VERSION = rf"([0-9]{{1,9}}|{_TAG})"
_REF = rf"{_NAME}(@{_VERSION})?"


def check_name(name: str) -> str:
    if not re.fullmatch(_NAME, name):
        raise ValueError("use 1 to 64 letters, digits, dots, dashes or underscores, starting with no symbol")
    if name == NO_REFERENCE:
        raise ValueError(f"audits use {NO_REFERENCE!r} for no reference; choose another name")
    return name


def check_ref(ref: str) -> str:
    if not re.fullmatch(_REF, ref):
        raise ValueError("give a registered model's name, such as gpt2, or a revision: gpt2@3 or gpt2@live")
    return ref


def check_tag(tag: str) -> str:
    if not re.fullmatch(_TAG, tag):
        raise ValueError("use 1 to 64 letters, digits, dots, dashes or underscores, starting with a letter")
    return tag


def _number_or_tag(version: object) -> int | str:
    if (
        not isinstance(version, int | str)
        or isinstance(version, bool)
        or not re.fullmatch(_VERSION, f"{version}")
    ):
        raise ValueError("give a revision's number, such as 3, or a tag, such as live")
    return int(version) if f"{version}".isdigit() else version


def split_ref(ref: str) -> tuple[str, int | str | None]:
    """The model's name, and the number or tag after it."""
    name, _, version = ref.partition("@")
    return name, _number_or_tag(version) if version else None


def one_of(request: BaseModel, *fields: str) -> None:
    """For fields that stand in for each other."""
    given = [f"`{field}`" for field in fields if getattr(request, field) is not None]
    if len(given) > 1:
        raise ValueError(f"give {given[0]} or {given[1]}, not both")
    if not given:
        raise ValueError("give " + " or ".join(f"`{field}`" for field in fields))


Name = Annotated[str, AfterValidator(check_name), Field(json_schema_extra={"pattern": f"^{_NAME}$"})]
ModelRef = Annotated[str, AfterValidator(check_ref), Field(json_schema_extra={"pattern": f"^{_REF}$"})]
TagName = Annotated[str, AfterValidator(check_tag), Field(json_schema_extra={"pattern": f"^{_TAG}$"})]
Version = Annotated[int | str, BeforeValidator(_number_or_tag)]
"""A revision's number, or a tag."""


class View(BaseModel):
    """A reply. It ignores unknown fields, so that a client can read a newer service."""

    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)


class GenericView(View):
    """pydantic looks for a generic model's docstrings in the wrong source, so these use `description`."""

    model_config = ConfigDict(use_attribute_docstrings=False)


class Page(GenericView, Generic[T]):
    items: list[T]
    next_cursor: str | None = Field(description="Send it as `cursor` for the next page. Null on the last.")


class Fate(View):
    """What a later revision did to an edit or an import, or to a preview."""

    status: FateStatus
    """An import has `replaced` it. A preview is `applied`, or `outdated` once the head moves without it."""
    revision: int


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
