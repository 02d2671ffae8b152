"""The field's benchmark files, known by their fields, and users' own tables."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from factpatch.app.intake.columns import LISTS, Columns, key, match, no_prompt
from factpatch.app.intake.values import Values, as_list
from factpatch.app.schemas.datasets import DatasetKind
from factpatch.models.specs.evaluations import Case, MultipleChoice, Question, QuestionKind
from factpatch.models.specs.facts import Query
from factpatch.models.specs.text import find_phrase

Item = Case | Query | Question | MultipleChoice | str
Fields = dict[str, Any]
_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"


@dataclass(frozen=True)
class Layout:
    name: str
    kind: DatasetKind
    read: Callable[[Values], Sequence[Item]]
    columns: Columns | None = None


def benchmark(names: Iterable[str]) -> Layout | None:
    keys = set(map(key, names))
    return next((layout for marks, layout in _KNOWN if keys >= set(map(key, marks.split()))), None)


def recognise(names: Sequence[str], chosen: Mapping[str, str]) -> Layout:
    if not chosen and (known := benchmark(names)):
        return known
    columns = match(names, chosen)
    if "prompt" not in columns:
        raise no_prompt(names)
    if "choices" in columns and "target" in columns:
        return Layout("table", "choices", partial(_chosen_choices, columns), columns)
    if "target" not in columns:
        columns = {field: columns[field] for field in Query.model_fields if field in columns}
        return Layout("table", "prompts", lambda row: [Query(**_fields(columns, row))], columns)
    return Layout("table", "facts", lambda row: [_own_case(columns, row)], columns)


def _fields(columns: Columns, row: Values) -> Fields:
    fields: Fields = {}
    for field, names in columns.items():
        if field in LISTS:
            fields[field] = [text for name in names for text in row.split(name)]
        elif (text := row.text(names[0])) is not None:
            fields[field] = text
    return fields


def _own_case(columns: Columns, row: Values) -> Case:
    return Case(**_fields(columns, row))


def _case(row: Values, subject: str | None = None, **fields: Any) -> Sequence[Case]:
    """A benchmark's subject may be spelled otherwise than in its prompt. It is then left to be inferred."""
    prompt = fields["prompt"] or ""
    usable = subject and ("{}" in prompt or find_phrase(prompt, subject))
    fields["ref"] = row.text("ref") or row.text("case_id") or row.text("id")
    given = {name: value for name, value in fields.items() if value is not None}
    return [Case(subject=subject if usable else None, **given)]


def _asking(kind: QuestionKind, prompt: str | None, answers: Sequence[str]) -> list[Question]:
    """Some of the benchmarks' side questions have no answer, and so cannot be scored."""
    return [Question(kind=kind, prompt=prompt, answers=answers)] if prompt and answers else []


def _paired(kind: QuestionKind, row: Values, questions: str, answers: str) -> list[Question]:
    asked, given = row.split(questions), row.split(answers)
    if len(asked) != len(given):
        raise ValueError(f"{questions} has {len(asked)} items and {answers} {len(given)}; give as many")
    return [Question(kind=kind, prompt=q, answers=[a]) for q, a in zip(asked, given, strict=True)]


def _first(texts: Iterable[str]) -> str | None:
    return next(iter(texts), None)


def _counterfact(row: Values) -> Sequence[Case]:
    rewrites = as_list(row.raw("requested_rewrite"))
    if len(rewrites) != 1:
        raise ValueError(f"requested_rewrite holds {len(rewrites)} rewrites; give one")
    rewrite = Values(rewrites[0], "requested_rewrite")
    return _case(
        row,
        prompt=rewrite.text("prompt"),
        subject=rewrite.text("subject"),
        target=rewrite.text("target_new"),
        previous=rewrite.text("target_true"),
        paraphrases=row.texts("paraphrase_prompts"),
        neighbors=row.texts("neighborhood_prompts"),
    )


def _flat_counterfact(row: Values) -> Sequence[Case]:
    return _case(
        row,
        **_easyedit(row),
        neighbors=row.texts("locality_prompt"),
        questions=_asking("unrelated", row.text("locality_prompt"), row.texts("locality_ground_truth")),
    )


def _easyedit(row: Values) -> Fields:
    return {
        "prompt": row.text("prompt"),
        "subject": row.text("subject"),
        "target": row.text("target_new"),
        "previous": _first(row.texts("ground_truth")),
        "paraphrases": row.texts("rephrase_prompt") + row.texts("rephrase"),
    }


def _zsre(row: Values) -> Sequence[Case]:
    unrelated = (row.text("loc") or "").removeprefix("nq question: ")
    unrelated += "?" if unrelated and not unrelated.endswith("?") else ""
    return _case(
        row,
        prompt=row.text("src"),
        subject=row.text("subject"),
        target=row.text("alt"),
        previous=_first(row.split("answers")),
        paraphrases=row.texts("rephrase"),
        neighbors=[unrelated] if unrelated else [],
        questions=_asking("unrelated", unrelated, row.texts("loc_ans")),
    )


def _grouped(kind: QuestionKind, row: Values, name: str) -> Iterator[Question]:
    groups = row.raw(name) or {}
    if not isinstance(groups, dict):
        raise ValueError(f"{name} is not a JSON object")
    for group in groups.values():
        for item in (Values(each, f"an item of {name}") for each in as_list(group)):
            yield from _asking(kind, item.text("prompt"), item.texts("ground_truth"))


def _knowedit_questions(row: Values) -> Fields:
    unrelated = list(_grouped("unrelated", row, "locality"))
    return {
        "neighbors": [question.prompt for question in unrelated],
        "questions": [*_grouped("portability", row, "portability"), *unrelated],
    }


def _knowedit(row: Values) -> Sequence[Case]:
    return _case(row, **_easyedit(row), **_knowedit_questions(row))


def _wikibio(row: Values) -> Sequence[Case]:
    fields = _knowedit_questions(row)
    return _case(
        row, prompt=row.text("text"), subject=row.text("concept"), target=row.text("labels"), **fields
    )


def _second_hops(row: Values) -> Sequence[Question]:
    def hop(kind: QuestionKind, age: str) -> list[Question]:
        answers = row.texts(f"{age}_second_answer") + row.texts(f"{age}_second_answer_aliases")
        return _asking(kind, row.text(f"{age}_second_question"), answers)

    return hop("source", "old") + hop("target", "new")


def _kebench(row: Values) -> Sequence[Case]:
    return _case(
        row,
        prompt=row.text("first_question"),
        target=row.text("new_first_answer"),
        aliases=row.texts("new_first_answer_aliases"),
        previous=row.text("old_first_answer"),
        paraphrases=row.texts("paraphrased_question"),
        questions=_second_hops(row),
    )


def _kebench_unrelated(row: Values) -> Sequence[Question]:
    if not (questions := _second_hops(row)):
        raise ValueError("has no question with an answer")
    return questions


def _unkebench(row: Values) -> Sequence[Case]:
    mmlu = [as_list(row.raw(f"mmlu_{part}")) for part in ("questions", "choices", "answer")]
    if len(set(map(len, mmlu))) > 1:
        raise ValueError("mmlu_questions, mmlu_choices and mmlu_answer differ in length; give as many")
    parts = (Values({"question": q, "choices": c, "answer": a}) for q, c, a in zip(*mmlu, strict=True))
    return _case(
        row,
        prompt=row.text("question"),
        target=row.text("answer"),
        paraphrases=row.texts("para_question"),
        questions=_paired("sub_question", row, "sub_question", "sub_answer"),
        choices=[choice for part in parts for choice in _mmlu(part)],
    )


def _choice(question: str | None, choices: list[str], answer: str | None) -> Sequence[MultipleChoice]:
    """The answer is a place from 0, a letter, or the choice itself."""
    answer = answer or ""
    if re.fullmatch("[0-9]{1,2}", answer) and (int(answer) < len(choices) or answer not in choices):
        place = int(answer)
    elif len(answer) == 1 and answer.upper() in _LETTERS[: len(choices)]:
        place = _LETTERS.index(answer.upper())
    elif answer in choices:
        place = choices.index(answer)
    else:
        raise ValueError(f"the answer {answer[:80]!r} is none of the choices, their letters or their places")
    return [MultipleChoice(question=question or "", choices=choices, answer=place)]


def _mmlu(row: Values) -> Sequence[MultipleChoice]:
    return _choice(row.text("question"), row.split("choices"), row.text("answer"))


def _lettered(row: Values) -> Sequence[MultipleChoice]:
    return _choice(row.text("question"), [row.text(letter) or "" for letter in "ABCD"], row.text("answer"))


def _chosen_choices(columns: Columns, row: Values) -> Sequence[MultipleChoice]:
    fields = _fields(columns, row)
    return _choice(fields.get("prompt"), fields["choices"], fields.get("target"))


def _instructions(row: Values) -> Sequence[str]:
    parts = [row.text("instruction")]
    for instance in (Values(each, "an instance") for each in as_list(row.raw("instances"))):
        parts += [instance.text("input"), instance.text("output")]
    return ["\n".join(filter(None, parts)).encode().decode()]


_KNOWN = [
    ("requested_rewrite", Layout("CounterFact", "facts", _counterfact)),
    ("prompt target_new locality_ground_truth", Layout("CounterFact, flat", "facts", _flat_counterfact)),
    ("src alt", Layout("zsRE", "facts", _zsre)),
    ("prompt target_new locality", Layout("KnowEdit", "facts", _knowedit)),
    ("prompt target_new portability", Layout("KnowEdit", "facts", _knowedit)),
    ("text labels concept", Layout("KnowEdit, WikiBio", "facts", _wikibio)),
    ("first_question new_first_answer", Layout("KEBench", "facts", _kebench)),
    (
        "old_second_question new_second_question",
        Layout("KEBench, unrelated", "questions", _kebench_unrelated),
    ),
    ("question answer sub_question", Layout("UnKEBench", "facts", _unkebench)),
    ("question choices answer", Layout("MMLU", "choices", _mmlu)),
    ("question A B C D answer", Layout("MMLU", "choices", _lettered)),
    ("instruction instances", Layout("Self-Instruct", "text", _instructions)),
]
