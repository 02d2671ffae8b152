"""How a record becomes facts, questions or text, by a layout's description of where its fields are."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any

from factpatch.app.intake.columns import LISTS, Columns
from factpatch.app.intake.values import Value
from factpatch.app.schemas.datasets import DatasetKind
from factpatch.models.specs.evaluations import Case, MultipleChoice, Question, QuestionKind
from factpatch.models.specs.facts import Query
from factpatch.models.specs.suites import Test, tests_of
from factpatch.models.specs.text import find_phrase

_LONGEST_SHARED_REF = 100
_EXPECTATIONS = {"target", "must_say", "must_not_say", "must_stay"}
_YES, _NO = {"yes", "y", "true", "1", "x"}, {"no", "n", "false", "0"}
Item = Case | Query | Question | MultipleChoice | Test | str
Source = str | Callable[[Value], list[str]]
"""Paths, as `Value.at` takes them, or a function for a text that must be worked out."""


@dataclass(frozen=True)
class Ask:
    """Where a record has side questions of one kind."""

    kind: QuestionKind
    prompt: Source
    """Several are wordings of one question."""
    answers: Source
    each: str = ""
    """The objects that hold a question each. By default, the record."""

    def __call__(self, record: Value) -> Iterator[Question]:
        for holder in record.each(self.each):
            prompts, answers = _texts(holder, self.prompt), _texts(holder, self.answers)
            if prompts and answers:
                yield Question(kind=self.kind, prompt=prompts[0], paraphrases=prompts[1:], answers=answers)
            elif prompts:
                record.usage.left_out["Side questions that have no answer are not scored"] += 1


@dataclass(frozen=True)
class Layout:
    name: str
    marks: str = ""
    """The paths, of one or two steps, that it is known by."""
    fields: Mapping[str, Source] = field(default_factory=dict)
    questions: Sequence[Callable[[Value], Iterator[Question]]] = ()
    """An `unrelated` one is a neighbour too."""
    choices: Callable[[Value], list[MultipleChoice]] = lambda _: []
    kind: DatasetKind = "facts"
    each: str = ""
    """The objects that hold `fields`, if not the record. Several are a group; the last has the questions."""
    columns: Columns | None = None
    """A table's columns, matched by name. A benchmark that only adds to a table asks for them with {}."""
    alternatives: bool = False
    """Its facts are meant to be tried one at a time, so a prompt may have several targets."""
    warning: str | None = None

    def read(self, record: Value, place: int) -> Sequence[Item]:
        match self.kind:
            case "text":
                return ["\n".join(_texts(record, self.fields["text"])).encode().decode()]
            case "prompts":
                return [Query(**self._cells(record))]
            case "choices" if self.columns:
                cells = self._cells(record)
                return [choice(cells.get("prompt"), cells["choices"], cells.get("target"))]
            case "choices":
                return self.choices(record)
            case "questions":
                if questions := self._questions(record):
                    return questions
                raise ValueError("has no question with an answer")
            case "facts":
                return self._cases(record, place)
            case "tests":
                return self._tests(record, place)

    def label(self, record: Value, name: str) -> str | None:
        """The `ref`, `prompt` or `target` of a bad row, if that much of it can be read."""
        try:
            if self.columns:
                return record[self.columns[name][0]].text() if name in self.columns else None
            holder = next(iter(record.each(self.each)), record)
            return _text(holder, self.fields.get(name, "")) or (_ref(record) if name == "ref" else None)
        except ValueError:
            return None

    def _cases(self, record: Value, place: int) -> list[Case]:
        facts = [self._fact(record, holder) for holder in record.each(self.each)]
        if not facts:
            raise ValueError(f"{self.each} is empty")
        # Each fact of a group gets a copy.
        if len(facts) > 1 and len(facts[0]["ref"] or "") > _LONGEST_SHARED_REF:
            raise ValueError(f"the ref of several facts may have {_LONGEST_SHARED_REF} characters")
        last, questions = facts[-1], self._questions(record)
        neighbors = last.get("neighbors", [])
        known = set(neighbors)
        neighbors += [
            each.prompt for each in questions if each.kind == "unrelated" and each.prompt not in known
        ]
        last |= {"neighbors": neighbors, "questions": questions, "choices": self.choices(record)}
        group = {"group": str(place + 1)} if len(facts) > 1 else {}
        return [Case(**group | fact) for fact in facts]

    def _tests(self, record: Value, place: int) -> list[Test]:
        if self.marks:
            return [test for case in self._cases(record, place) for test in tests_of(dict(case))]
        cells = self._cells(record)
        # A file that has only prompts is a list of answers to keep.
        stays = cells.pop("must_stay", "no" if _EXPECTATIONS & set(self.columns or ()) else "yes").lower()
        if stays not in _YES | _NO:
            raise ValueError(f"must_stay is {stays[:80]!r}; write yes or no")
        if cells.get("subject") and cells.get("prompt", "").count("{}") == 1:
            cells["prompt"] = Query(prompt=cells["prompt"], subject=cells["subject"]).prompt
        return tests_of(cells | {"must_stay": stays in _YES})

    def _fact(self, record: Value, holder: Value) -> dict[str, Any]:
        fact = self._cells(record)
        for name, source in self.fields.items():
            if name in LISTS:
                fact[name] = fact.get(name, []) + _texts(holder, source)
            elif text := _text(holder, source):
                fact[name] = text
        if self.columns:
            return fact
        # A benchmark's subject may be spelled otherwise than in its prompt.
        prompt = fact.get("prompt", "")
        if "subject" in fact and "{}" not in prompt and not find_phrase(prompt, fact["subject"]):
            del fact["subject"]
            record.usage.left_out["Subjects that are not in their prompts are left to be inferred"] += 1
        return {"ref": _ref(record)} | fact

    def _cells(self, record: Value) -> dict[str, Any]:
        cells: dict[str, Any] = {}
        for name, columns in (self.columns or {}).items():
            if name == "earlier" and len(columns) > 1:
                # A turn with a column of its own may have several lines.
                cells[name] = [
                    text for column in sorted(columns, key=_number) for text in record[column].texts()
                ]
            elif name in LISTS:
                cells[name] = [text for column in columns for text in record[column].split()]
            elif text := record[columns[0]].text():
                cells[name] = text.lower() if name == "form" else text
        return cells

    def _questions(self, record: Value) -> list[Question]:
        return [question for ask in self.questions for question in ask(record)]


def _texts(value: Value, source: Source) -> list[str]:
    return source(value) if callable(source) else [text for each in value.at(source) for text in each.texts()]


def _text(value: Value, source: Source) -> str | None:
    texts = (
        source(value) if callable(source) else [text for each in value.at(source) if (text := each.text())]
    )
    if len(texts) > 1:
        raise ValueError(f"{source} holds {len(texts)} values; give one")
    return next(iter(texts), None)


def _number(column: str) -> int:
    return int(re.sub(r"\D", "", column) or 0)


def _ref(record: Value) -> str | None:
    return next(filter(None, (record[name].text() for name in ("ref", "case_id", "id", "key"))), None)


def choice(question: str | None, choices: list[str], answer: str | None) -> MultipleChoice:
    """The answer is a place from 0, a letter, or the choice itself."""
    answer = answer or ""
    if re.fullmatch("[0-9]{1,2}", answer) and (int(answer) < len(choices) or answer not in choices):
        place = int(answer)
    elif len(answer) == 1 and answer.upper() in ascii_uppercase[: len(choices)]:
        place = ascii_uppercase.index(answer.upper())
    elif answer in choices:
        place = choices.index(answer)
    else:
        raise ValueError(f"the answer {answer[:80]!r} is none of the choices, their letters or their places")
    return MultipleChoice(question=question or "", choices=choices, answer=place)
