import pytest

from factpatch.models.editing.edit import edit
from factpatch.models.editors import unke
from factpatch.models.specs.edits import NO_GATES, EditSpec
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
