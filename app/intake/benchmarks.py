"""The field's benchmark files. Each is a row of `_LAYOUTS`, where the first whose marks fit a file wins."""

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Any

from factpatch.app.intake.columns import key
from factpatch.app.intake.layouts import Ask, Layout, Source, choice
from factpatch.app.intake.values import Value
from factpatch.models.specs.evaluations import MultipleChoice, Question, QuestionKind


def benchmark(names: Iterable[str], records: Iterable[Any] = ()) -> Layout | None:
    """The layout of a file with these fields. `records` are some of its own, for the fields within those."""
    paths: set[tuple[str, ...]] = {(key(name),) for name in names}
    for record in records:
        for name, value in record.items() if isinstance(record, dict) else ():
            for item in value if isinstance(value, list) else [value]:
                paths.update((key(name), key(inner)) for inner in (item if isinstance(item, dict) else ()))
    return next((layout for marks, layout in _MARKED if marks <= paths), None)


def _first(path: str) -> Source:
    return lambda record: [text for each in record.at(path) for text in each.texts()][:1]


def _natural_question(path: str) -> Source:
    """zsRE's unrelated questions have a prefix, and no question mark."""

    def read(record: Value) -> list[str]:
        texts = [text.removeprefix("nq question: ") for each in record.at(path) for text in each.texts()]
        return [text if text.endswith("?") else f"{text}?" for text in texts]

    return read


def _sub_questions(record: Value) -> Iterator[Question]:
    asked, given = record["sub_question"].split(), record["sub_answer"].split()
    if len(asked) != len(given):
        raise ValueError(f"sub_question has {len(asked)} items and sub_answer {len(given)}; give as many")
    return (Question(kind="sub_question", prompt=q, answers=[a]) for q, a in zip(asked, given, strict=True))


def _unkebench_choices(record: Value) -> list[MultipleChoice]:
    parts = [record[f"mmlu_{part}"] for part in ("questions", "choices", "answer")]
    lists = [[] if part.raw is None else part.items() for part in parts]
    if len(set(map(len, lists))) > 1:
        raise ValueError("mmlu_questions, mmlu_choices and mmlu_answer differ in length; give as many")
    return [choice(q.text(), c.split(), a.text()) for q, c, a in zip(*lists, strict=True)]


def _listed_choices(record: Value) -> list[MultipleChoice]:
    return [choice(record["question"].text(), record["choices"].split(), record["answer"].text())]


def _lettered_choices(record: Value) -> list[MultipleChoice]:
    choices = [record[letter].text() or "" for letter in "ABCD"]
    return [choice(record["question"].text(), choices, record["answer"].text())]


def _instruction(record: Value) -> list[str]:
    turns = [turn for instance in record.each("instances") for turn in instance.at("input output")]
    return [text for part in (record["instruction"], *turns) if (text := part.text())]


def _ripple(record: Value) -> list[str]:
    """The prompt, the target and the old answer. RippleEdits gives only the new sentence and the old."""
    new, old = (
        (each["prompt"].text() or "").split() for each in (record["edit"], record["edit"]["original_fact"])
    )
    shared = [
        word for word, _ in takewhile(lambda pair: pair[0] == pair[1], zip(new[:-1], old[:-1], strict=False))
    ]
    if not shared:
        raise ValueError(
            "edit.prompt and edit.original_fact.prompt must begin alike, to show where the target is"
        )
    # The answers may begin alike too, as "United States" and "United Kingdom" do.
    verb = re.match(r".* (is followed by|follows|is|are) ", " ".join(shared) + " ")
    start = len(verb[0].split() if verb else shared)
    return [" ".join(new[:start]), *(" ".join(words[start:]).removesuffix(".") for words in (new, old))]


def _taxi_choices(record: Value) -> list[MultipleChoice]:
    if not (query := record["query_fwd"].text()):
        return []
    question = query.replace("<subj>", record["subj"].text() or "", 1).replace("<answer>", "____")
    return [choice(question, record["fwd_choices"].split(), record["answer_fwd"].text())]


def _within(path: str, fields: dict[str, str]) -> dict[str, Source]:
    return {name: f"{path}.{inner}" for name, inner in fields.items()}


_REWRITE = {"prompt": "prompt", "subject": "subject", "target": "target_new", "previous": "target_true"}
_COUNTERFACT = _within("requested_rewrite", _REWRITE) | {"paraphrases": "paraphrase_prompts"}
_NEIGHBORS = {"neighbors": "neighborhood_prompts"}
_EASYEDIT = _REWRITE | {"previous": _first("ground_truth"), "paraphrases": "rephrase_prompt rephrase"}
_ZSRE = {"prompt": "src", "subject": "subject", "target": "alt", "paraphrases": "rephrase"}
_KNOWEDIT = [
    Ask("portability", "prompt", "ground_truth", each="portability.*"),
    Ask("unrelated", "prompt", "ground_truth", each="locality.*"),
]
_SECOND_HOPS = [
    Ask("source", "old_second_question", "old_second_answer old_second_answer_aliases"),
    Ask("target", "new_second_question", "new_second_answer new_second_answer_aliases"),
]
_FOLLOWING = Ask("portability", "portability.new_question", "portability.new_answer")
_EVOKE = [
    _FOLLOWING,
    Ask("same_subject", "prompt", "answer.value answer.aliases", each="relation_specificity"),
]
_MULTILINGUAL = [
    Ask("unrelated", _natural_question("en.loc"), "en.loc_ans"),
    Ask("translation", "src", "alt", each="*-en"),
    Ask("translation", "rephrase", "alt", each="*-en"),
]
_IN_ENGLISH = "The facts are the English ones. The other languages' prompts are questions that test them."
_RIPPLE_TESTS: dict[QuestionKind, str] = {
    "portability": "Logical_Generalization Subject_Aliasing Compositionality_I Compositionality_II",
    "unrelated": "Relation_Specifity Relation_Specificity Forgetfulness",
}

_LAYOUTS = [
    Layout(
        "MQuAKE",
        "requested_rewrite.prompt questions new_answer",
        _REWRITE | {"paraphrases": "question"},
        [Ask("portability", "questions", "new_answer new_answer_alias")],
        each="requested_rewrite",
    ),
    Layout(
        "PEAK",
        "requested_rewrite.prompt postive_list",
        _COUNTERFACT | {"paraphrases": "para_add_prompts"},
        [Ask("unrelated", "0", "1", each="neighborhood_prompts")],
        warning="PEAK's target adds an answer and replaces none, but an edit makes it the first answer.",
    ),
    *(
        Layout(
            "EVOKE",
            f"requested_rewrite.prompt {mark}",
            _COUNTERFACT | _NEIGHBORS | {"distracted_neighbors": "prefix_distraction"},
            _EVOKE,
        )
        for mark in ("prefix_distraction", "relation_specificity", "portability.new_question")
    ),
    Layout("CounterFact", "requested_rewrite.prompt", _COUNTERFACT | _NEIGHBORS),
    Layout(
        "CounterFact, flat",
        "prompt target_new locality_ground_truth",
        _EASYEDIT | {"neighbors": "locality_prompt"},
        [Ask("unrelated", "locality_prompt", "locality_ground_truth")],
    ),
    Layout(
        "zsRE",
        "src alt",
        _ZSRE
        | {"previous": lambda record: record["answers"].split()[:1], "neighbors": _natural_question("loc")},
        [Ask("unrelated", _natural_question("loc"), "loc_ans"), _FOLLOWING],
    ),
    Layout(
        "BMIKE-53",
        "en.src en.alt en.port",
        _within("en", _ZSRE | {"previous": "old", "ref": "case_id"}),
        [Ask("portability", "en.port", "en.port_ans"), *_MULTILINGUAL],
        warning=_IN_ENGLISH,
    ),
    Layout(
        "MzsRE",
        "en.src en.alt",
        _within("en", _ZSRE),
        [Ask("portability", "new_question", "new_answer", each="en.portability"), *_MULTILINGUAL],
        warning=_IN_ENGLISH,
    ),
    Layout("KnowEdit", "prompt target_new locality", _EASYEDIT, _KNOWEDIT),
    Layout("KnowEdit", "prompt target_new portability", _EASYEDIT, _KNOWEDIT),
    Layout(
        "KnowEdit, WikiBio",
        "text labels concept",
        {"prompt": "text", "subject": "concept", "target": "labels"},
        _KNOWEDIT,
    ),
    Layout(
        "KEBench",
        "first_question new_first_answer",
        {
            "prompt": "first_question",
            "target": "new_first_answer",
            "aliases": "new_first_answer_aliases",
            "previous": "old_first_answer",
            "paraphrases": "paraphrased_question",
        },
        _SECOND_HOPS,
    ),
    Layout(
        "KEBench, unrelated", "old_second_question new_second_question", {}, _SECOND_HOPS, kind="questions"
    ),
    Layout(
        "UnKEBench",
        "question answer sub_question",
        {"prompt": "question", "target": "answer", "paraphrases": "para_question"},
        [_sub_questions],
        _unkebench_choices,
    ),
    Layout(
        "RippleEdits",
        "edit.prompt edit.target_id",
        {
            "prompt": lambda record: _ripple(record)[:1],
            "target": lambda record: _ripple(record)[1:2],
            "previous": lambda record: _ripple(record)[2:],
        },
        [
            Ask(kind, "prompt", "answers.value answers.aliases", each=f"{test}.test_queries")
            for kind, tests in _RIPPLE_TESTS.items()
            for test in tests.split()
        ],
    ),
    Layout(
        "WikiBigEdit",
        "update ans rephrase",
        {"prompt": "update", "subject": "subject", "target": "ans", "paraphrases": "rephrase personas"},
        [Ask("portability", "mhop", "mhop_ans"), Ask("unrelated", "loc", "loc_ans")],
    ),
    Layout(
        "TAXI",
        "subj entity orig_entity edit",
        {
            "prompt": lambda record: [f"A {subject} is a kind of" for subject in record["subj"].texts()[:1]],
            "subject": "subj",
            "target": "entity",
            "previous": "orig_entity",
            "group": "edit",
        },
        choices=_taxi_choices,
        alternatives=True,
        warning="TAXI gives a subject several targets, so try a method on it in the mode `single`.",
    ),
    Layout(
        "QAEdit",
        "prompt target locality.loc",
        {},
        [Ask("unrelated", "loc", "loc_ans", "locality")],
        columns={},
    ),
    Layout(
        "HalluEditBench",
        "question object locality_question question_2hop",
        {"neighbors": "locality_question"},
        [Ask("portability", f"question_{hops}hop", f"answer_{hops}hop") for hops in range(2, 7)],
        columns={},
    ),
    Layout("MMLU", "question choices answer", choices=_listed_choices, kind="choices"),
    Layout("MMLU", "question A B C D answer", choices=_lettered_choices, kind="choices"),
    Layout("Self-Instruct", "instruction instances", {"text": _instruction}, kind="text"),
]
_MARKED = [({tuple(map(key, mark.split("."))) for mark in each.marks.split()}, each) for each in _LAYOUTS]
