"""What every editor promises on every architecture."""

from functools import cache

import pytest
import torch

from factpatch.models.editing.edit import edit
from factpatch.models.editors.registry import EDITORS
from factpatch.models.lm.architectures import ARCHITECTURES
from factpatch.models.lm.forms import example_of
from factpatch.models.lm.patch import Patch
from factpatch.models.lm.scoring import log_probabilities
from factpatch.models.specs.edits import NO_GATES, EditSpec
from factpatch.models.specs.needs import HypernetworkNeed
from tests.library.helpers import FRANCE, TOWER, same_weights, snapshot, tiny

_SOLVED = {"preservation": 20, "clamp": 1, "learning_rate": 0.03, "steps": 5, "contexts": 1}
OPTIONS = {
    "rome": _SOLVED | {"layer": 1},
    "memit": _SOLVED | {"layers": [0, 1]},
    "mend": {},
    "malmen": {},
    "unke": {"steps": 4, "block_steps": 8, "preservation_samples": 2, "rewordings": 1},
}
FACTS = [FRANCE, TOWER | {"target": "Lima Cairo"}]
CORPUS = "You can visit the capital of Italy, which lies in the largest city of Japan or Peru. " * 20


@cache
def untaught(architecture, **options):
    return tiny(architecture, taught=False, initializer_range=0.1, **options)


def keeps_the_contract(supplies, method, **changes):
    lm = supplies.lm
    lm.weights.set([])
    base = snapshot(lm)
    options = OPTIONS[method] | changes | {"corpus": supplies.add_text(CORPUS)}
    if method in ("mend", "malmen"):
        need = HypernetworkNeed(method=method, steps=1, corpus=options["corpus"])
        supplies.get(need)
        options["hypernetwork"] = supplies.id(need)
    report, patch = edit(
        supplies.revision(), EditSpec(facts=FACTS, method=method, options=options, checks=NO_GATES)
    )
    assert same_weights(lm, base)

    examples = [example_of(lm, fact) for fact in report.facts]
    before = log_probabilities(lm, examples)
    lm.weights.set([patch])
    patched = snapshot(lm)
    for old, new in zip(before, log_probabilities(lm, examples), strict=True):
        assert new.sum() > old.sum() + 0.02
    lm.weights.set([])
    assert same_weights(lm, base)
    lm.weights.set([Patch.from_bytes(patch.to_bytes())])
    assert same_weights(lm, patched)


@pytest.mark.parametrize("method", EDITORS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_patch_raises_the_target_survives_saving_and_comes_off_exactly(architecture, method):
    keeps_the_contract(untaught(architecture), method)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_natural_steps_keep_the_contract(architecture):
    supplies = untaught(architecture)
    with torch.device("meta"):
        keeps_the_contract(supplies, "memit", learning_rate=None)


@pytest.mark.parametrize("method", EDITORS)
def test_the_contract_holds_in_bfloat16(method):
    keeps_the_contract(untaught("llama", dtype=torch.bfloat16), method)


@pytest.mark.parametrize("method", EDITORS)
def test_every_tensor_is_made_on_the_models_device(method):
    supplies = tiny("qwen2", taught=False, initializer_range=0.1)
    with torch.device("meta"):
        keeps_the_contract(supplies, method)


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("method", EDITORS)
@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gemma2"])
def test_the_contract_holds_on_cuda(architecture, method, dtype):
    keeps_the_contract(untaught(architecture, device="cuda", dtype=dtype), method)
