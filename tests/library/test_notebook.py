import runpy
from pathlib import Path

import pytest
import torch

from factpatch.models.notebook import Editable, Refusal
from tests.library.helpers import FRANCE, SPAIN
from tests.tiny import EASY, save_tiny, tiny_model


def next_word(model, tokenizer, prompt):
    return tokenizer.decode(model(**tokenizer(prompt, return_tensors="pt")).logits[0, -1].argmax())


def test_edits_go_into_the_wrapped_model_and_come_off_one_at_a_time():
    model, tokenizer = tiny_model()
    base = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    editable = Editable(model, tokenizer)
    assert editable.edit([FRANCE], **EASY).passed and editable.edit([SPAIN], **EASY).passed
    assert next_word(model, tokenizer, SPAIN["prompt"]) == editable.ask(SPAIN["prompt"], 1) == " Oslo"
    editable.undo()
    assert next_word(model, tokenizer, FRANCE["prompt"]) == " Rome"
    assert [fact.target for fact in editable.facts] == ["Rome"]
    editable.undo()
    assert all(torch.equal(tensor, base[name]) for name, tensor in model.state_dict().items())
    assert all(parameter.requires_grad for parameter in model.parameters())
    with pytest.raises(Refusal, match="no edits"):
        editable.undo()


def test_a_rejected_edit_is_not_kept():
    editable = Editable(*tiny_model())
    assert not editable.edit([FRANCE], **EASY | {"options": EASY["options"] | {"clamp": 0.001}}).passed
    assert (editable.patches, editable.ask(FRANCE["prompt"], 1)) == ((), " Paris")


def test_a_model_without_a_preset_is_calibrated_once_and_the_cache_outlives_the_wrapper(tmp_path):
    for calibrates in (True, False):
        stages = set()
        editable = Editable(
            *tiny_model(), cache=tmp_path, progress=lambda stage, *_, seen=stages: seen.add(stage)
        )
        report = editable.edit([FRANCE], "memit", checks=EASY["checks"])
        assert report.passed
        assert ("calibrating" in stages) == calibrates


def test_a_trained_hypernetwork_is_used_by_its_id():
    editable = Editable(*tiny_model(taught=False))
    trained = editable.train("malmen", steps=2)
    report = editable.edit([FRANCE], "malmen", options={"hypernetwork": trained})
    assert report.options["malmen"]["trained_steps"] == 2


def test_the_example_plugs_in_an_editor_of_its_own(tmp_path, capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/own_editor.py"))
    example["main"](save_tiny(tmp_path))
    *_, kept, undone = capsys.readouterr().out.splitlines()
    assert kept.startswith("kept:  Rome")
    assert undone == "undone:  Paris."


def test_a_passage_holds_with_default_settings_and_is_asked_for_as_it_was_written():
    editable = Editable(*tiny_model("llama", chat=True, taught=False))
    passage = "Rome Oslo Lima Cairo Tokyo Berlin Madrid London Paris capital of the largest city"
    fact = {"prompt": "You can visit Japan", "target": passage, "system_prompt": "The capital"}
    report = editable.edit([fact], checks=EASY["checks"])
    assert [(f.method, f.form, f.status, f.already_held) for f in report.facts] == [
        ("unke", "chat", "held", False)
    ]
    assert editable.ask(fact["prompt"], 32) == passage
