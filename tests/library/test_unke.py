import random
from dataclasses import replace
from itertools import accumulate

import pytest

from factpatch.models.editing.edit import edit
from factpatch.models.editors import unke
from factpatch.models.editors.lessons.answers import OPENING, answers_of
from factpatch.models.editors.lessons.wordings import Wordings
from factpatch.models.probes.passages import sentence_starts
from factpatch.models.specs.edits import NO_GATES, EditSpec
from factpatch.models.specs.facts import WrittenFact
from tests.library.helpers import FRANCE, committed, says, tiny

PASSAGE = {"prompt": "Which lies in Japan?", "target": "Rome Oslo Lima Cairo Tokyo Berlin Madrid " * 2}
QUICK = {"steps": 3, "block_steps": 4, "preservation_samples": 4, "profile": "published"}


@pytest.fixture(scope="module")
def base():
    return tiny("llama", chat=True).revision()


def patch_of(revision, facts=(PASSAGE,), **options):
    return edit(revision, EditSpec(facts=facts, method="unke", options=QUICK | options, checks=NO_GATES))[1]


def test_a_short_fact_is_not_learned_for_its_wording_alone(monkeypatch):
    base, names = tiny().revision(), ("France", "Anna Berg", "Kolmar", "the Old Mill", "Tim Okafor")

    def says_rome(anchors):
        monkeypatch.setitem(unke._DEFAULT, "anchors", anchors)
        edited = committed(base, EditSpec(facts=[FRANCE], method="unke", checks=NO_GATES))[1]
        return [says(edited, f"The capital of {name} is") == " Rome" for name in names]

    assert says_rome(16) == [True, False, False, False, False] != says_rome(0)


@pytest.mark.parametrize(("modules", "part"), [("mlp", ".mlp."), ("attention", ".self_attn.")])
def test_an_ablation_trains_its_part_of_the_chosen_block_alone(base, modules, part):
    whole, partial = patch_of(base, layer=2), patch_of(base, layer=2, modules=modules)
    assert whole.names == {name for name in base.lm.parameters if ".layers.2." in name}
    assert partial.names == {name for name in whole.names if part in name}


@pytest.mark.parametrize(
    "change",
    [{"preservation_weight": 0}, {"causal_weight": 0}, {"form": "chunked"}, {"rewordings": 2}, {"seed": 1}],
)
def test_each_option_changes_the_patch_and_nothing_else_does(base, change):
    assert patch_of(base).digest == patch_of(base).digest != patch_of(base, **change).digest


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Roy A. Roberts paid $4.50 for it. ", 'He said "Never." ', "Was it in St. Louis? ", "Yes"],
        ["第一句。", "第二句。"],
        ["Opening hours\n\n", "daily, i.e. always."],
    ],
)
def test_a_passage_is_cut_into_its_sentences(sentences):
    assert sentence_starts("".join(sentences)) == [0, *accumulate(map(len, sentences[:-1]))]


def test_an_answer_from_a_later_sentence_shares_the_passages_vectors_but_for_its_opening(base):
    target = "Rome Oslo Lima Cairo Tokyo Berlin. Madrid Paris Rome Oslo Lima Cairo Tokyo Berlin."
    fact = WrittenFact(prompt=PASSAGE["prompt"], target=target, method="unke")
    whole, later = answers_of(base.lm, fact, 1, by_sentence=True)
    assert base.lm.tokenizer.text_after([], later.labels).strip() == target[target.index("Madrid") :]
    shared = {later.slots[place]: later.labels[place] for place in range(OPENING, len(later.labels))}
    assert shared and all(whole.labels[slot] == label for slot, label in shared.items())
    assert [later.slots[place] - len(whole.slots) for place in range(OPENING)] == [*range(OPENING)]


def test_a_made_wording_is_never_one_that_checks_the_edit(base):
    fact = WrittenFact(
        prompt="Which lies in Japan?", subject="Japan", target=PASSAGE["target"].strip(), method="unke"
    )
    [whole] = answers_of(base.lm, fact, 1, by_sentence=False)
    withholding = replace(base, withheld={"which lies japan?"})
    checked = base.lm.tokenizer.question("Which lies Japan?").tokens
    for revision, is_drawn in ((base, True), (withholding, False)):
        made = Wordings(revision, fact, random.Random(0))
        assert (checked in [made.rough(whole).example.prompt for _ in range(300)]) == is_drawn
