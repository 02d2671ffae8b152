"""Facts, as users state them and as the ledger keeps them."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from factpatch.models.specs.base import Phrase, Spec, Text
from factpatch.models.specs.text import find_phrase, has_phrase, identity_of


class Query(Spec):
    """A prompt, and perhaps what it is about."""

    prompt: Phrase
    """A statement to complete, or a question."""
    subject: Phrase | None = None
    """What the prompt is about, as whole words of it. It is inferred when left out."""
    ref: Text | None = None
    """Your own reference, returned with the result."""

    @model_validator(mode="before")
    @classmethod
    def _fill_placeholder(cls, data: Any) -> Any:
        """CounterFact writes a lone `{}` where the subject goes. Any other brace is text."""
        if isinstance(data, dict):
            prompt, subject = data.get("prompt"), data.get("subject")
            templated = isinstance(prompt, str) and prompt.count("{}") == 1
            if templated and isinstance(subject, str) and not has_phrase(data["prompt"], subject):
                return data | {"prompt": data["prompt"].replace("{}", subject.strip())}
        return data

    @model_validator(mode="after")
    def _subject_is_in_prompt(self) -> Self:
        if self.subject is not None and not find_phrase(self.prompt, self.subject):
            raise ValueError(
                f"the subject {self.subject!r} is not among the words of the prompt {self.prompt!r}; "
                "copy it from the prompt, or leave it out"
            )
        return self

    @property
    def identity(self) -> str:
        """Two facts with one identity are about the same thing, and the later overwrites the earlier."""
        return identity_of(self.prompt)


class Fact(Query):
    target: Phrase
    """What the model should say: a word, a name or a passage."""
    previous: Phrase | None = None
    """The old answer."""
    paraphrases: list[Phrase] = Field(default_factory=list)
    """Other prompts that should give the target. They are scored, never trained on."""
    neighbors: list[Phrase] = Field(default_factory=list)
    """Prompts whose answers should not change. They are scored, never trained on."""
    system_prompt: Phrase | None = None
    """In place of the request's, for this fact."""


class WrittenFact(Spec):
    """A fact as it went into a model: all that is needed to ask for it or to write it again."""

    prompt: str
    target: str
    subject: str | None = None
    system_prompt: str | None = None
    method: str
    """The editor that wrote it."""

    @property
    def identity(self) -> str:
        return identity_of(self.prompt)


def _no_conflicts(facts: Sequence[Fact]) -> Sequence[Fact]:
    first: dict[str, int] = {}
    conflicts = []
    for index, fact in enumerate(facts):
        other = first.setdefault(fact.identity, index)
        if facts[other].target != fact.target:
            conflicts.append(
                f"facts {other} and {index} give the prompt {fact.prompt!r} two targets, "
                f"{facts[other].target!r} and {fact.target!r}"
            )
    if conflicts:
        raise ValueError("; ".join(conflicts[:20]) + "; keep one target for each prompt")
    return facts


Facts = Annotated[list[Fact], Field(min_length=1), AfterValidator(_no_conflicts)]
