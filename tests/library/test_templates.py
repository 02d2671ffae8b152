"""Chat templates that open a reasoning block, or print the date."""

from datetime import datetime

import pytest

from factpatch.models.editing.edit import edit
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.tokenizer import Tokenizer
from factpatch.models.local import LocalSupplies
from factpatch.models.progress import silent
from factpatch.models.specs.edits import NO_GATES, Checks, EditSpec
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.verify.templates import template_warnings
from tests.library.test_contracts import CORPUS, OPTIONS
from tests.tiny import TEMPLATE, tiny_model, tiny_tokenizer

REASONING = TEMPLATE.replace("assistant\n", "assistant\n<think>\n")
ASKED = [{"role": "user", "content": "What is the capital of France?"}]


def with_template(template):
    backend = tiny_tokenizer()
    backend.chat_template = template
    return backend


def test_an_open_reasoning_block_is_closed_unless_thinking_is_asked_for():
    tokenizer = Tokenizer(with_template(REASONING), 0)
    prompt = tokenizer.chat(ASKED)
    assert prompt.text.endswith("assistant\n<think>\n\n</think>\n\n")
    assert prompt.text[prompt.offset :].startswith("What is")
    assert tokenizer.chat([{"role": "user", "content": "<|end|>"}]).text.endswith("</think>\n\n")
    assert tokenizer.chat(ASKED, thinking=True).text.endswith("<think>\n")


def test_a_template_that_obeys_the_flag_is_left_alone():
    obeying = REASONING.replace("<think>\n", "{% if enable_thinking %}<think>\n{% endif %}")
    assert Tokenizer(with_template(obeying), 0).chat(ASKED).text.endswith("assistant\n")


@pytest.mark.parametrize("opening", ["", "\n", "  "])
def test_the_date_is_pinned_and_nothing_else_changes(opening):
    dated = "{% if strftime_now is defined %}{% set day = strftime_now('%d %b %Y') %}{{ day }}{% endif %}"
    tokenizer = Tokenizer(with_template(opening + dated + TEMPLATE), 0)
    usual = Tokenizer(with_template(opening + "{% if 1 %}26 Jul 2024{% endif %}" + TEMPLATE), 0).chat(ASKED)
    with tokenizer.dated(datetime(2031, 1, 2)):
        assert tokenizer.chat(ASKED).text == usual.text.replace("26 Jul 2024", "02 Jan 2031")
    assert tokenizer.chat(ASKED) == usual


@pytest.mark.parametrize(("other_day", "warned"), [(" France", False), (" Spain", True)])
def test_a_fact_that_holds_only_on_the_pinned_date_is_reported(other_day, warned):
    template = f"The capital of{{{{ ' France' if strftime_now('%Y') == '2024' else '{other_day}' }}}}"
    lm = LanguageModel(tiny_model()[0], with_template(template + "{{ messages[-1].content }}"))
    fact = WrittenFact(prompt=" is", target="Paris", method="memit", form="chat")
    warnings = template_warnings(lm, [fact], Checks(), silent)
    assert ["1 of the facts do not hold on 2026" in each for each in warnings] == [True] * warned


def test_a_report_says_that_the_reasoning_block_was_closed():
    supplies = LocalSupplies(LanguageModel(tiny_model()[0], with_template(REASONING)))
    options = OPTIONS["unke"] | {"corpus": supplies.add_text(CORPUS), "steps": 10, "block_steps": 40}
    fact = {"prompt": ASKED[0]["content"], "target": "Rome"}
    report, _ = edit(
        supplies.revision(), EditSpec(facts=[fact], method="unke", options=options, checks=NO_GATES)
    )
    assert any("reasoning block" in warning for warning in report.warnings)
