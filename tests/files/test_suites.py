"""Files that are read as the tests of a suite."""

import json

import pytest

from factpatch.app.errors import Invalid
from factpatch.app.intake.files import read_file
from factpatch.app.schemas.datasets import FileOptions


def read(text, name="tests.csv", **options):
    found = read_file(text.encode(), name, FileOptions(tests=True, **options))
    assert found.kind == "tests"
    return [item.model_dump(exclude_defaults=True) for item in found.items], found


def test_a_table_has_each_kind_of_test_with_its_turns():
    tests, found = read(
        "Ticket;Question;Must say;Must not say;Must stay;System prompt;Earlier 2;Earlier 1\n"
        'T-1;Who leads it?;Ada|Lovelace;Bob;;Be brief.;"A firm.\nIn Oslo.";Tell me about Norvane.\n'
        "T-2;Why?;;;Yes;;;\n"
        "T-3;How?;;;no;;;\n"
        "T-4;When?;;;maybe;;;\n"
    )
    assert tests == [
        {
            "prompt": "Who leads it?",
            "must_say": ["Ada", "Lovelace"],
            "must_not_say": ["Bob"],
            "system_prompt": "Be brief.",
            "earlier": ["Tell me about Norvane.", "A firm.\nIn Oslo."],
            "ref": "T-1",
        },
        {"prompt": "Why?", "must_stay": True, "ref": "T-2"},
    ]
    [nothing, unclear] = found.bad_rows
    assert "expects nothing" in nothing.message and "write yes or no" in unclear.message


def test_a_file_of_facts_tests_its_targets_and_keeps_its_neighbours():
    table = "prompt,subject,target,aliases,paraphrase,neighbors,previous\n"
    table += "{} is in,Ys,Rome,Roma,Ys lies in,Oz is in,Lima\n"
    tests, found = read(table)
    assert tests == [
        {"prompt": "Ys is in", "must_say": ["Rome", "Roma"]},
        {"prompt": "Ys lies in", "must_say": ["Rome", "Roma"]},
        {"prompt": "Oz is in", "must_stay": True},
    ]
    assert found.reading.ignored == ["previous"]
    rewrite = {"prompt": "{} is in", "subject": "Ys", "target_new": {"str": "Rome"}}
    record = {"case_id": 7, "requested_rewrite": rewrite, "neighborhood_prompts": ["Oz is in"]}
    assert read(json.dumps([record]), "counterfact.json")[0] == [
        {"prompt": "Ys is in", "must_say": ["Rome"], "ref": "7"},
        {"prompt": "Oz is in", "must_stay": True, "ref": "7"},
    ]


def test_prompts_alone_must_stay():
    assert read("prompt\nWhy?\n", "prompts.txt")[0] == [{"prompt": "Why?", "must_stay": True}]


def test_a_file_with_columns_for_tests_still_holds_facts_for_an_edit():
    table = b"prompt,target,must_not_say,earlier\nYs is in,Rome,Lima,Paris\n"
    found = read_file(table, "both.csv")
    assert (found.kind, found.reading.ignored) == ("facts", ["must_not_say", "earlier"])
    with pytest.raises(Invalid, match="Only the tests of a suite"):
        read_file(table, "both.csv", FileOptions(columns=["must_say=target"]))
