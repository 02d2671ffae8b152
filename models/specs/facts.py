"""Facts, as users state them and as the ledger keeps them."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from factpatch.models.specs.base import Phrase, Spec, Text
from factpatch.models.specs.questions import is_question
from factpatch.models.specs.text import find_phrase, has_phrase, identity_of, is_passage

Form = Literal["plain", "chat"]


def usual_form(prompt: str, target: str = "") -> Form:
    """How a chat model is asked where no form is stated."""
    return "chat" if is_question(prompt) or is_passage(target) else "plain"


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
    wordings: list[Phrase] = Field(default_factory=list)
    """Further prompts that should give the target. The editor `precise` trains on them."""
    protect: list[Phrase] = Field(default_factory=list)
    """Prompts whose answers must stay. The editor `precise` trains on them."""
    form: Form | None = None
    """Whether its prompts are text to complete, or messages in a chat. By default, a chat model gets
    questions and passages in a chat."""

    @model_validator(mode="after")
    def _each_prompt_has_one_role(self) -> Self:
        tested = {"paraphrases": self.paraphrases, "neighbors": self.neighbors}
        for role, texts, others in (
            ("wordings", self.wordings, tested),
            ("protect", self.protect, tested | {"prompt": [self.prompt], "wordings": self.wordings}),
        ):
            trained = set(map(identity_of, texts))
            for other, rivals in others.items() if trained else ():
                if both := [text for text in rivals if identity_of(text) in trained]:
                    why = "be trained on and test the edit" if other in tested else "change and stay"
                    raise ValueError(
                        f"{both[0]!r} is in both `{role}` and `{other}`, and a prompt cannot both {why}; "
                        "keep it in one of them"
                    )
        return self

    def written(self, method: str, system_prompt: str | None, *, has_chat: bool = True) -> "WrittenFact":
        """`system_prompt` is the request's, and `has_chat` says whether the model has a chat template."""
        form = (self.form or usual_form(self.prompt, self.target)) if has_chat else "plain"
        return WrittenFact(
            prompt=self.prompt,
            target=self.target,
            subject=self.subject,
            system_prompt=self.system_prompt or system_prompt,
            method=method,
            wordings=self.wordings,
            protect=self.protect,
            form=form,
            form_stated=form == self.form,
        )


class Suggestions(Spec):
    """What a writer proposes for a fact."""

    wordings: list[Phrase]
    protect: list[Phrase]


class WrittenFact(Spec):
    """A fact as it went into a model: all that is needed to ask for it or to write it again."""

    prompt: str
    target: str
    subject: str | None = None
    system_prompt: str | None = None
    method: str
    """The editor that wrote it."""
    wordings: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    form: Form | None = None
    """Null in a fact from before forms were stored. A chat model got that in a chat if its prompt ends in
    a question mark, or its target is a passage."""
    form_stated: bool = False
    """The request named the form, so it is that of the fact's other prompts too, and of a replay."""

    @property
    def identity(self) -> str:
        return identity_of(self.prompt)

    def restated(self, ref: str | None = None) -> Fact:
        """As a request would give it, perhaps for another model."""
        fields = self.model_dump(include=set(WrittenFact.model_fields) & set(Fact.model_fields))
        return Fact.model_validate(fields | {"form": self.form if self.form_stated else None, "ref": ref})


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


def _training_is_apart(facts: Sequence[Fact]) -> Sequence[Fact]:
    """What `Fact` asks of its own prompts, asked across a request."""
    if not any(fact.wordings or fact.protect or fact.form for fact in facts):
        return facts
    first: dict[str, int] = {}
    tested = {identity_of(t): i for i, fact in enumerate(facts) for t in (*fact.paraphrases, *fact.neighbors)}
    for index, fact in enumerate(facts):
        other = first.setdefault(fact.identity, index)
        for name in ("wordings", "protect", "form"):
            if getattr(fact, name) != getattr(facts[other], name):
                raise ValueError(
                    f"facts {other} and {index} have the prompt {fact.prompt!r} and differ in `{name}`; "
                    "make one fact of them"
                )
        for text in (*fact.wordings, *fact.protect):
            if (at := tested.get(identity_of(text))) is not None:
                raise ValueError(
                    f"{text!r} is trained on for fact {index}, and tests fact {at}; keep it in one of them"
                )
    return facts


Facts = Annotated[
    list[Fact], Field(min_length=1), AfterValidator(_no_conflicts), AfterValidator(_training_is_apart)
]
