"""The tests of a suite, and how a revision fared in them."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, model_validator

from factpatch.models.specs.base import Phrase, Spec, Text
from factpatch.models.specs.facts import Form

FAILURES_SHOWN = 100


class Test(Spec):
    prompt: Phrase
    must_say: list[Phrase] = Field(default_factory=list)
    """The answer must have one of these, as whole words in any case."""
    must_not_say: list[Phrase] = Field(default_factory=list)
    """The answer must have none of these."""
    must_stay: bool = False
    """The answer must have the same words as that of the suite's baseline."""
    system_prompt: Phrase | None = None
    earlier: list[Phrase] = Field(default_factory=list)
    """The turns of the chat before the prompt, the user's and the model's in turn."""
    form: Form | None = None
    """By default, a chat model is asked in a chat if there are earlier turns, or as for a fact."""
    ref: Text | None = None

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        if not (self.must_say or self.must_not_say or self.must_stay):
            raise ValueError("the test expects nothing; give `must_say`, `must_not_say` or `must_stay`")
        if len(self.earlier) % 2:
            raise ValueError("`earlier` must hold the user's and the model's turns in pairs; add the reply")
        if self.earlier and self.form == "plain":
            raise ValueError("`earlier` turns need a chat; leave out the form plain")
        return self


def tests_of(row: Mapping[str, Any]) -> list[Test]:
    """A fact's target must be said for its prompt and its paraphrases. Its neighbours must stay."""
    fields = {name: row[name] for name in Test.model_fields if row.get(name)}
    said = [*fields.get("must_say", ()), *filter(None, [row.get("target")])]
    own = Test(**fields | {"must_say": said + list(row.get("aliases", ()) if said else ())})
    setting = own.model_dump(include={"system_prompt", "form", "ref"})
    return [
        own,
        *(Test(**dict(own) | {"prompt": prompt}) for prompt in row.get("paraphrases", ())),
        *(Test(prompt=prompt, must_stay=True, **setting) for prompt in row.get("neighbors", ())),
    ]


class Failure(Test):
    answer: str
    before: str | None
    """The baseline's answer, for a test that must stay."""
    reason: str


class SuiteReport(Spec):
    suite: str
    version: str
    """It changes with the suite's tests, baseline and `max_tokens`."""
    tests: int
    failed: int
    failures: list[Failure]
    """The first 100."""
