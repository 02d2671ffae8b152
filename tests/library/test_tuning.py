"""LoRA and fine-tuning, beyond the contract of every editor."""

import pytest
import torch

from factpatch.models.editing.edit import edit
from factpatch.models.editors.training import tuning
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.edits import NO_GATES, EditSpec
from tests.library.helpers import FRANCE, tiny
from tests.library.test_contracts import CORPUS


@pytest.fixture(scope="module")
def supplies():
    return tiny()


def written(supplies, method, fact=FRANCE, **options):
    options = {"corpus": supplies.add_text(CORPUS), "epochs": 2, "retries": 0} | options
    return edit(supplies.revision(), EditSpec(facts=[fact], method=method, options=options, checks=NO_GATES))


def test_lora_has_its_rank_in_every_block_and_finetune_is_dense_in_one(supplies):
    downs = [f"transformer.h.{layer}.mlp.c_proj.weight" for layer in range(4)]
    (_, adapter), (_, tuned) = written(supplies, "lora", rank=3), written(supplies, "finetune")
    assert ({name: len(a) for name, (_, a) in adapter.low_rank.items()}, adapter.dense) == (
        dict.fromkeys(downs, 3),
        {},
    )
    assert (list(tuned.dense), tuned.low_rank) == ([downs[1]], {})


@pytest.mark.parametrize("method", ["lora", "finetune"])
def test_the_options_choose_the_matrices(supplies, method):
    _, patch = written(supplies, method, layers=[2], modules="attention")
    assert patch.names == {f"transformer.h.2.attn.{part}.weight" for part in ("c_attn", "c_proj")}
    with pytest.raises(Refusal, match="There is no layer 4"):
        written(supplies, method, layers=[4])


def test_the_same_seed_gives_the_same_patch(supplies):
    digests = []
    for elsewhere, seed in enumerate((0, 0, 1)):
        torch.manual_seed(elsewhere)
        digests.append(written(supplies, "lora", seed=seed)[1].digest)
    assert digests[0] == digests[1] != digests[2]


def test_a_neighbour_that_checks_the_edit_is_no_anchor(supplies, monkeypatch):
    anchors, drift = [], tuning._drift

    def noting(lm, factors, rows):
        anchors.extend(lm.tokenizer.backend.decode(row.prompt) for row in rows if len(row.labels) == 1)
        return drift(lm, factors, rows)

    monkeypatch.setattr(tuning, "_drift", noting)
    written(supplies, "lora", stop_loss=0)
    first, second = anchors
    anchors.clear()
    written(supplies, "lora", FRANCE | {"neighbors": [first]}, stop_loss=0)
    assert anchors == [second]


def test_the_published_profile_trains_on_the_targets_alone(supplies):
    report, _ = written(supplies, "finetune", profile="published")
    assert (report.options["finetune"]["preservation_weight"], report.options["finetune"]["history"]) == (
        0,
        False,
    )
    assert any("are factpatch's own" in warning for warning in report.warnings)
