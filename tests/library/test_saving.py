"""A checkpoint export is the base's own files, with the changed tensors put in."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from factpatch.models.export.checkpoint import write_checkpoint
from factpatch.models.lm import loading
from factpatch.models.lm.architectures import ARCHITECTURES
from factpatch.models.lm.patch import Patch
from factpatch.models.lm.tree import Tree
from factpatch.models.local import LocalSupplies
from factpatch.models.specs.base import Refusal
from tests.tiny import WRAPPED, covering, save_tiny, tiny_model

ROW = list(range(5, 35))


def exported(base, folder, **how):
    """The served logits, after a change of one block's matrices and of the embeddings."""
    lm = loading.load(base, expected=loading.inspect(base).digests, **how)
    generator, embeddings = torch.Generator().manual_seed(0), lm.whole.get_input_embeddings().weight
    changes = {
        name: torch.randn(p.shape, generator=generator) / 20
        for name, p in lm.parameters.items()
        if p is embeddings or name.startswith(f"{lm.architecture.blocks}.1.")
    }
    revision = LocalSupplies(lm).revision([Patch(dense=changes)])
    write_checkpoint(revision, folder)
    return lm.logits(revision.load().forward(Tree([ROW])).run())


def assert_loads_with(logits, folder, auto=AutoModelForCausalLM):
    found = auto.from_pretrained(folder, dtype="float32", attn_implementation="eager")(
        torch.tensor([ROW])
    ).logits[0]
    torch.testing.assert_close(found, logits, atol=1e-3, rtol=1e-3)


def rewrite(path, change):
    save_file(change({name: t.clone() for name, t in load_file(path).items()}), path, {"format": "pt"})


@pytest.mark.parametrize(
    "family", covering([*ARCHITECTURES, *WRAPPED], ["mixtral", "gemma3", "mistral3", "qwen3_5", "llama4"])
)
def test_an_export_loads_with_the_served_logits_and_keeps_all_else(family, tmp_path):
    base, out = save_tiny(tmp_path / "base", family, taught=False, chat=True), tmp_path / "out"
    rewrite(base / "model.safetensors", lambda tensors: tensors | {"mtp.fc.weight": torch.arange(6.0)})
    for name in ("LICENSE", "NOTICE.txt", "preprocessor_config.json", "chat_template.json", "train.py"):
        (base / name).write_text("{ }")
    auto = AutoModelForImageTextToText if family in WRAPPED else AutoModelForCausalLM
    assert_loads_with(exported(base, out), out, auto)

    ours, theirs = ({path.name: path.read_bytes() for path in each.iterdir()} for each in (out, base))
    assert {name for name in theirs if ours.get(name) != theirs[name]} == {"model.safetensors", "train.py"}
    new, old = (load_file(each / "model.safetensors") for each in (out, base))
    assert new.keys() == old.keys()
    changed = [name for name in old if not torch.equal(new[name], old[name])]
    assert not any(part in name for name in changed for part in ("mtp", "vision", "visual"))


def test_an_export_keeps_gpt2s_bare_names_and_both_copies_of_a_tied_matrix(tmp_path):
    base, out = save_tiny(tmp_path / "base", taught=False), tmp_path / "out"
    rewrite(
        base / "model.safetensors",
        lambda old: (
            {name.removeprefix("transformer."): tensor for name, tensor in old.items()}
            | {"lm_head.weight": old["transformer.wte.weight"].clone()}
        ),
    )
    assert_loads_with(exported(base, out), out)
    tensors = load_file(out / "model.safetensors")
    assert tensors.keys() == load_file(base / "model.safetensors").keys()
    assert torch.equal(tensors["wte.weight"], tensors["lm_head.weight"])


def test_shards_in_bfloat16_that_were_edited_in_float32_are_not_rounded(tmp_path):
    (model, tokenizer), base, out = tiny_model("llama", taught=False), tmp_path / "base", tmp_path / "out"
    model.bfloat16().save_pretrained(base, max_shard_size="100KB")
    tokenizer.save_pretrained(base)
    assert_loads_with(exported(base, out, dtype="float32"), out)
    assert (out / "config.json").read_bytes() == (base / "config.json").read_bytes()
    shards = list(out.glob("*.safetensors"))
    assert 0 < sum(path.read_bytes() == (base / path.name).read_bytes() for path in shards) < len(shards)
    index = json.loads((out / "model.safetensors.index.json").read_text())
    assert index["metadata"]["total_size"] == sum(t.nbytes for p in shards for t in load_file(p).values())


def test_a_base_that_has_changed_since_it_was_loaded_is_not_exported(tmp_path):
    base = save_tiny(tmp_path / "base", taught=False)
    lm = loading.load(base, expected=loading.inspect(base).digests)
    save_tiny(base, seed=1, taught=False)
    with pytest.raises(Refusal, match="changed since it was registered"):
        write_checkpoint(LocalSupplies(lm).revision(), tmp_path / "out")
