"""What every spec shares: strict fields, storable text, and the library's one error."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True, use_attribute_docstrings=True)


class Refusal(Exception):
    """The request cannot be done as asked. The message is for its author and names the remedy."""

    def __init__(self, code: str, message: str, *, field: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.field = field


def _storable(text: str) -> str:
    if "\0" in text:
        raise ValueError("contains a NUL character; remove it")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("contains a lone surrogate; send valid Unicode") from None
    return text


def _trimmed(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty or blank; give some text")
    return text.strip()


Text = Annotated[str, AfterValidator(_storable)]
Phrase = Annotated[Text, AfterValidator(_trimmed)]
