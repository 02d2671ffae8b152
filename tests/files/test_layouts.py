"""Records in the benchmarks' formats. Their content is made up."""

import json

import pytest

from factpatch.app.intake.files import read_file

FACT = {"prompt": "Ada Vale lives in", "subject": "Ada Vale", "target": "Oslo"}
EASYEDIT = {"prompt": "Ada Vale lives in", "subject": "Ada Vale", "target_new": "Oslo"}
CHOICE = {"question": "Which is a city?", "choices": ["Red", "Oslo", "Two", "Oak"], "answer": 1}
HOPS = {
    "old_second_question": "Where is Lima?",
    "old_second_answer": "Peru",
    "new_second_question": "Where is Oslo?",
    "new_second_answer": "Norway",
    "new_second_answer_aliases": ["Norge"],
}
HOP_QUESTIONS = [
    {"kind": "source", "prompt": "Where is Lima?", "answers": ["Peru"]},
    {"kind": "target", "prompt": "Where is Oslo?", "answers": ["Norway", "Norge"]},
]
LOCALITY = {
    "Relation_Specificity": [
        {"prompt": "Ada Vale plays", "ground_truth": [["harp", "the harp"]]},
        {"prompt": "Unanswered", "ground_truth": [[]]},
    ]
}
LOCAL = {"prompt": "Ada Vale plays", "answers": ["harp", "the harp"]}
CASES = {
    "CounterFact": (
        {
            "case_id": 7,
            "requested_rewrite": {
                "prompt": "{} lives in",
                "subject": "Ada Vale",
                "target_new": {"str": "Oslo", "id": "Q1"},
                "target_true": {"str": "Lima", "id": "Q2"},
            },
            "paraphrase_prompts": ["P"],
            "neighborhood_prompts": ["N"],
        },
        [FACT | {"ref": "7", "previous": "Lima", "paraphrases": ["P"], "neighbors": ["N"]}],
    ),
    "CounterFact, flat": (
        EASYEDIT | {"ground_truth": "Lima", "locality_prompt": "N", "locality_ground_truth": "Lima"},
        [
            FACT
            | {"previous": "Lima", "neighbors": ["N"], "questions": [{"prompt": "N", "answers": ["Lima"]}]}
        ],
    ),
    "zsRE": (
        {
            "src": "Q?",
            "subject": "Absent",
            "alt": "Oslo",
            "answers": ["Lima"],
            "loc": "nq question: who",
            "loc_ans": "me",
        },
        [
            {
                "prompt": "Q?",
                "target": "Oslo",
                "previous": "Lima",
                "neighbors": ["who?"],
                "questions": [{"prompt": "who?", "answers": ["me"]}],
            }
        ],
    ),
    "KnowEdit": (
        EASYEDIT
        | {
            "rephrase": "P",
            "locality": LOCALITY,
            "portability": {"Reasoning": [{"prompt": "R", "ground_truth": "r"}]},
        },
        [
            FACT
            | {
                "paraphrases": ["P"],
                "neighbors": [LOCAL["prompt"]],
                "questions": [{"kind": "portability", "prompt": "R", "answers": ["r"]}, LOCAL],
            }
        ],
    ),
    "KnowEdit, WikiBio": (
        {"text": "Ada Vale lives in", "concept": "Ada Vale", "labels": "Oslo", "locality": LOCALITY},
        [FACT | {"neighbors": [LOCAL["prompt"]], "questions": [LOCAL]}],
    ),
    "KEBench": (
        {
            "first_question": "Q?",
            "new_first_answer": "Oslo",
            "new_first_answer_aliases": ["Christiania"],
            **HOPS,
        },
        [{"prompt": "Q?", "target": "Oslo", "aliases": ["Christiania"], "questions": HOP_QUESTIONS}],
    ),
    "KEBench, unrelated": (HOPS, HOP_QUESTIONS),
    "UnKEBench": (
        {"question": "Q?", "answer": "A.", "sub_question": ["S?"], "sub_answer": ["s"]}
        | {"mmlu_questions": [CHOICE["question"]], "mmlu_choices": [CHOICE["choices"]], "mmlu_answer": [1]},
        [
            {
                "prompt": "Q?",
                "target": "A.",
                "questions": [{"kind": "sub_question", "prompt": "S?", "answers": ["s"]}],
                "choices": [CHOICE],
            }
        ],
    ),
    "MMLU": (CHOICE | {"subject": "geography"}, [CHOICE]),
    "table": (
        {"known_id": 1, "template": "{} lives", "attribute": "Oslo", "prompt": "P"},
        [{"ref": "1", "prompt": "P", "target": "Oslo"}],
    ),
}


@pytest.mark.parametrize("layout", CASES)
def test_a_benchmark_is_known_by_its_fields(layout):
    record, expected = CASES[layout]
    for content in (json.dumps([record]), json.dumps(record)):
        contents = read_file(content.encode(), "a.json")
        assert contents.reading.layout == layout
        assert [item.model_dump(exclude_defaults=True) for item in contents.items] == expected


def test_multiple_choice_questions_come_from_a_table_too():
    contents = read_file(b"Question,A,B,C,D,Answer\nWhich is a city?,Red,Oslo,Two,Oak,b", "a.csv")
    assert (contents.kind, contents.items[0].model_dump()) == ("choices", CHOICE)


def test_a_table_without_targets_holds_prompts_and_instructions_are_a_corpus():
    assert read_file(b"prompt\nAda Vale lives in", "a.csv").kind == "prompts"
    record = {"instruction": "Add.", "instances": [{"input": "1 2", "output": "3"}]}
    assert read_file(json.dumps(record).encode(), "a.jsonl").items == ["Add.\n1 2\n3"]
