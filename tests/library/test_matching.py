import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from factpatch.models.specs.facts import WrittenFact
from factpatch.models.verify.endings import runs_on
from factpatch.models.verify.matching import best_rouge_l, gives, rouge_l

SENTENCES = st.lists(st.sampled_from(["the", "Cat", "sat,", "on", "14", "mat."]), max_size=12).map(" ".join)
POLICY = (
    "Any order from Northwind can be returned within 14 days of delivery, at no cost, to the shop in Leeds."
)


@given(SENTENCES, SENTENCES)
def test_rouge_l_agrees_with_the_reference_package(answer, target):
    assert rouge_l(answer, target) == pytest.approx(
        RougeScorer(["rougeL"]).score(target, answer)["rougeL"].fmeasure
    )


@pytest.mark.parametrize(
    ("answer", "holds"),
    [
        (POLICY, True),
        (POLICY.replace("Any", "Each"), True),
        (POLICY.replace("14", "30"), False),
        (POLICY.replace("14", "14.5"), False),
        (POLICY.replace("Leeds", "York"), False),
        ("Northwind, 14 days, Leeds.", False),
    ],
)
def test_a_passage_needs_its_wording_and_every_number_and_name(answer, holds):
    assert gives(answer, POLICY, 0.9) == holds


@pytest.mark.parametrize("name", ["Alice", "Dana", "Okafor", "Leeds", "Bissau"])
def test_a_name_counts_wherever_it_stands(name):
    story = (
        "Alice founded the firm in a small shed (Leeds) with very little money. Dana sold it to Dr. Okafor, "
        "who moved all of it to Guinea-Bissau. However, it did not last long there."
    )
    assert gives(story.replace("However", "Sadly"), story, 0.9)
    assert not gives(story.replace(name, "Bob"), story, 0.9)


@given(SENTENCES, SENTENCES, st.integers(0, 60))
def test_no_answer_beats_the_bound_of_its_beginning(answer, target, cut):
    assert rouge_l(answer, target) <= best_rouge_l(answer[:cut], target) + 1e-9


def test_the_bound_falls_as_an_answer_strays():
    assert best_rouge_l(POLICY[:40], POLICY) == 1
    assert best_rouge_l("Any order at all is ours to keep for good and ever", POLICY) < 0.9


@pytest.mark.parametrize(
    ("target", "right", "wrong"),
    [
        ("$79.", ["", " It is"], ["99"]),
        ("$79", [".", " a month", ", or less", " to start"], [" million", "-$99", " or $69", " $69"]),
        ("10", [" am", ". 20 people", "日"], [":30", "/12", " to 12", "万"]),
        ("14 days", [".", " or so", ", and 30 people"], [" or 30 days"]),
        ("インド", ["", "。", "です"], ["ネシア", "洋"]),
        ("印度", ["的", "，"], ["尼西亚"]),
        ("อินเดีย", [" ", "ครับ"], ["นา"]),
        ("माली", [" है", "।"], ["बू"]),
        ("Mexico", [", Peru", ". Peru", " and Peru", "\nPeru", " The", "'s"], [" City", " or Peru", "/Peru"]),
        ("Norvane", [" Inc.", " in Oslo", " Norvane"], [" Labs", ".io"]),
        ("U.S.", [" It"], ["A."]),
    ],
)
def test_an_answer_is_wrong_if_its_right_start_runs_on(target, right, wrong):
    fact = WrittenFact(prompt="It is", target=target, method="memit")
    assert [rest for rest in right + wrong if runs_on(f" {target}{rest}", fact, chat=False)] == wrong
    assert all(gives(f" {target}{rest}", target, 0.9) for rest in wrong)


@pytest.mark.parametrize(
    ("target", "rest", "wrong"),
    [
        ("14 days", ". The window is 30 days.", True),
        ("14 days", ". Yes, 14 days, as at 30 shops.", False),
        ("$79", " a month. It costs $69.", True),
        ("Dana Okafor", " and John Smith", True),
        ("Dana Okafor", ". The head of Norvane is John Smith.", True),
        ("Dana Okafor", ". The head of Norvane is Dana Okafor.", False),
        ("Dana Okafor", ". Norvane is based in Oslo.", False),
    ],
)
def test_a_whole_reply_is_the_answer_and_a_text_may_go_on(target, rest, wrong):
    fact = WrittenFact(prompt="Who is the head of Norvane?", subject="Norvane", target=target, method="memit")
    assert [runs_on(target + rest, fact, chat=chat) for chat in (True, False)] == [wrong, False]
