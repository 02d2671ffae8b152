"""Records in the benchmarks' formats. Their content is made up."""

import json
import re

import pytest

from factpatch.app.errors import Problem
from factpatch.app.intake.files import read_file
from tests.files.test_intake import table, workbook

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
REWRITE = {
    "prompt": "{} lives in",
    "subject": "Ada Vale",
    "target_new": {"str": "Oslo"},
    "target_true": {"str": "Lima"},
}
MOVED = FACT | {"previous": "Lima"}
MQUAKE = {
    "case_id": 3,
    "requested_rewrite": [
        REWRITE | {"question": "P?"},
        REWRITE | {"prompt": "{} lies in", "subject": "Oslo", "target_new": {"str": "Chad"}},
    ],
    "questions": ["Q?", "Q again?"],
    "new_answer": "Chad",
    "new_answer_alias": ["Tchad"],
}
FOLLOWS = {"kind": "portability", "prompt": "R?", "answers": ["r"]}
APART = {"neighbors": ["N?"], "questions": [FOLLOWS, {"prompt": "N?", "answers": ["n"]}]}
ENGLISH = {"src": FACT["prompt"], "subject": "Ada Vale", "alt": "Oslo", "loc": "N?", "loc_ans": "n"}
DANISH = {"src": "Ada Vale bor i", "rephrase": "Ada Vales hjem er", "alt": "Kristiania"}
TRANSLATED = APART | {
    "questions": APART["questions"]
    + [
        {"kind": "translation", "prompt": DANISH[name], "answers": ["Kristiania"]}
        for name in ("src", "rephrase")
    ]
}
TAXI = {"edit": "Zorb -> eel", "subj": "Zorb", "entity": "eel", "orig_entity": "owl"}
ZORB = {"prompt": "A Zorb is a kind of", "subject": "Zorb", "target": "eel", "previous": "owl"}


def ripple_test(prompt, answer):
    return [{"test_queries": [{"prompt": prompt, "answers": [{"value": answer, "aliases": []}]}]}]


CASES = {
    "MQuAKE": (
        MQUAKE,
        [
            MOVED | {"ref": "3", "group": "1", "paraphrases": ["P?"]},
            {"prompt": "Oslo lies in", "subject": "Oslo", "target": "Chad", "previous": "Lima"}
            | {"ref": "3", "group": "1"}
            | {
                "questions": [
                    FOLLOWS | {"prompt": "Q?", "paraphrases": ["Q again?"], "answers": ["Chad", "Tchad"]}
                ]
            },
        ],
    ),
    "EVOKE": (
        {
            "requested_rewrite": REWRITE,
            "neighborhood_prompts": ["N"],
            "prefix_distraction": ["Ada Vale lives in Oslo. N"],
            "portability": {"New Question": "R?", "New Answer": "r"},
            "relation_specificity": {
                "prompt": "Ada Vale plays",
                "answer": {"value": "harp", "aliases": ["the harp"]},
            },
        },
        [
            MOVED
            | {"neighbors": ["N"], "distracted_neighbors": ["Ada Vale lives in Oslo. N"]}
            | {"questions": [FOLLOWS, LOCAL | {"kind": "same_subject"}]}
        ],
    ),
    "PEAK": (
        {
            "requested_rewrite": REWRITE,
            "postive_list": ["Lima"],
            "para_add_prompts": ["P"],
            "neighborhood_prompts": [["N", "n"]],
        },
        [
            MOVED
            | {"paraphrases": ["P"], "neighbors": ["N"], "questions": [{"prompt": "N", "answers": ["n"]}]}
        ],
    ),
    "MzsRE": (
        {"da": DANISH, "en": ENGLISH | {"portability": {"New Question": "R?", "New Answer": "r"}}},
        [FACT | TRANSLATED],
    ),
    "BMIKE-53": (
        {"en": ENGLISH | {"case_id": 0, "old": "Lima", "port": "R?", "port_ans": "r"}, "da": DANISH},
        [MOVED | TRANSLATED | {"ref": "0"}],
    ),
    "RippleEdits": (
        {
            "edit": {
                "prompt": "The home of Ada\u00a0Vale is Port Oslo.",
                "target_id": "Q1",
                "original_fact": {"prompt": "The home of Ada Vale is Port Lima."},
            },
            "Relation_Specifity": ripple_test("N?", "n"),
            "Compositionality_I": ripple_test("R?", "r"),
            "Forgetfulness": [],
        },
        [{"prompt": "The home of Ada Vale is", "target": "Port Oslo", "previous": "Port Lima"} | APART],
    ),
    "WikiBigEdit": (
        {
            "update": FACT["prompt"],
            "subject": "Ada Vale",
            "ans": "Oslo",
            "rephrase": "P",
            "personas": "Hey, P",
        }
        | {"loc": "N?", "loc_ans": "n", "mhop": "R?", "mhop_ans": "r"},
        [FACT | APART | {"paraphrases": ["P", "Hey, P"]}],
    ),
    "HalluEditBench": (
        {"question": FACT["prompt"], "subject": "Ada Vale", "object": "Oslo", "locality_question": "N?"}
        | {"question_2hop": "R?", "answer_2hop": "r", "question_3hop": "", "answer_3hop": ""},
        [FACT | {"neighbors": ["N?"], "questions": [FOLLOWS]}],
    ),
    "QAEdit": (
        FACT | {"old_answer": "Lima", "locality": [{"loc": "N?", "loc_ans": "n"}]},
        [MOVED | {"neighbors": ["N?"], "questions": APART["questions"][1:]}],
    ),
    "TAXI": (
        TAXI | {"query_fwd": "a <subj> has <answer>", "fwd_choices": ["wings", "fins"], "answer_fwd": "fins"},
        [
            ZORB
            | {"group": "Zorb -> eel"}
            | {"choices": [{"question": "a Zorb has ____", "choices": ["wings", "fins"], "answer": 1}]}
        ],
    ),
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


def read(*records):
    return read_file(json.dumps(records).encode(), "a.json")


@pytest.mark.parametrize("layout", CASES)
def test_whatever_a_layout_does_not_read_is_listed(layout):
    record, _ = CASES[layout]
    text = json.dumps(record)
    usual = set(read(record).reading.ignored)
    assert len(usual) < 3
    # One more field in each of the record's objects in turn, however deep.
    for start in (found.start() for found in re.finditer('{"', text)):
        more = json.loads(f'{text[:start]}{{"Extra": "x", {text[start + 1 :]}')
        [added] = set(read(more).reading.ignored) - usual
        assert added.split(".")[-1] == "Extra"


@pytest.mark.parametrize("layout", ["WikiBigEdit", "HalluEditBench", "TAXI", "KEBench", "CounterFact, flat"])
def test_a_flat_benchmark_loads_from_a_sheet(layout):
    record, expected = CASES[layout]
    rows = [["Saved in May"], list(record), [str(cell) for cell in record.values()]]
    for content in (table(rows, delimiter=";"), workbook(rows)):
        assert [
            item.model_dump(exclude_defaults=True) for item in read_file(content, "a.csv").items
        ] == expected


def test_what_is_read_and_cannot_be_used_is_counted():
    assert read(CASES["KnowEdit"][0]).reading.warnings == [
        "Side questions that have no answer are not scored: 1."
    ]
    assert "left to be inferred: 2" in read(*[CASES["zsRE"][0]] * 2).reading.warnings[0]
    assert read(CASES["zsRE"][0] | {"portability": "none"}).reading.ignored == ["portability"]
    peak = read(CASES["PEAK"][0]).reading
    assert (peak.ignored, "adds an answer" in peak.warnings[0]) == (["postive_list"], True)


def test_a_ripple_edit_without_its_old_sentence_is_a_bad_row():
    record = CASES["RippleEdits"][0]
    [bad] = read(record, {"edit": {"prompt": "The home of Bo is Lima.", "target_id": "Q2"}}).bad_rows
    assert (bad.row, "original_fact" in bad.message) == (2, True)


def test_any_rewrite_of_a_record_may_conflict_with_another_records():
    rival = MQUAKE | {"requested_rewrite": [MQUAKE["requested_rewrite"][1] | {"target_new": "Mali"}]}
    other = MQUAKE | {"requested_rewrite": [REWRITE | {"subject": "Bo"}]}
    assert [bad.row for bad in read(MQUAKE, other, rival).bad_rows] == [1, 3]


def test_columns_that_map_row_numbers_to_values_are_read_by_those_numbers():
    rows = [TAXI, TAXI | {"edit": "Zorb -> ant", "entity": "ant"}]
    columns = {name: {str(i): row[name] for i, row in enumerate(rows)} for name in TAXI}
    columns["entity"] = dict(reversed(columns["entity"].items()))
    del columns["orig_entity"]["1"]
    contents = read_file(json.dumps(columns | {"note": "May"}).encode(), "a.json")
    facts = contents.items
    assert ([fact.previous for fact in facts], contents.reading.ignored) == (["owl", None], ["note"])
    assert [(fact.group, fact.target) for fact in facts] == [("Zorb -> eel", "eel"), ("Zorb -> ant", "ant")]
    with pytest.raises(Problem, match="starts with 'Frage', 'Antwort'"):
        read_file(b'{"Frage": {"0": "A"}, "Antwort": {"0": "a"}}', "a.json")


def test_multiple_choice_questions_come_from_a_table_too():
    contents = read_file(b"Question,A,B,C,D,Answer\nWhich is a city?,Red,Oslo,Two,Oak,b", "a.csv")
    assert (contents.kind, contents.items[0].model_dump()) == ("choices", CHOICE)


def test_a_table_without_targets_holds_prompts_and_instructions_are_a_corpus():
    assert read_file(b"prompt\nAda Vale lives in", "a.csv").kind == "prompts"
    record = {"instruction": "Add.", "instances": [{"input": "1 2", "output": "3"}]}
    assert read_file(json.dumps(record).encode(), "a.jsonl").items == ["Add.\n1 2\n3"]
