"""Each family against transformers' own call, and the choice between the two passes."""

from dataclasses import replace
from functools import partial
from itertools import accumulate

import pytest
import torch
from torch.nn import functional as F

from factpatch.models.audit import controls
from factpatch.models.audit.run import audit
from factpatch.models.builders import build
from factpatch.models.editing.edit import edit
from factpatch.models.editors.base import Rehearsal
from factpatch.models.editors.hypernetwork.design import Matrix
from factpatch.models.editors.hypernetwork.signals import read_signals
from factpatch.models.editors.registry import EDITORS
from factpatch.models.editors.training.block import trainable
from factpatch.models.editors.unke import unke_settings
from factpatch.models.lm import decoders
from factpatch.models.lm.architectures import ARCHITECTURES, WRAPPERS
from factpatch.models.lm.forms import example_of
from factpatch.models.lm.generation import Decoding, generate
from factpatch.models.lm.heads import heads_of
from factpatch.models.lm.linear import input_of
from factpatch.models.lm.model import LanguageModel, hooked
from factpatch.models.lm.patch import LowRank, Patch
from factpatch.models.lm.scoring import Example, log_probabilities
from factpatch.models.lm.tree import Tree
from factpatch.models.local import LocalSupplies
from factpatch.models.probes import probes
from factpatch.models.specs.audits import AuditSpec
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.edits import NO_GATES, EditSpec
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.needs import DetectorNeed, SensitivityNeed
from factpatch.models.specs.options import UnkeOptions
from factpatch.models.statistics import sensitivity
from tests.library.helpers import FRANCE, tiny
from tests.library.test_contracts import CORPUS, OPTIONS
from tests.library.test_model import random_model
from tests.tiny import FIRST_FAMILIES, SHAPES, WRAPPED, covering, tiny_model

LATER = [name for name in ARCHITECTURES if name not in FIRST_FAMILIES]
PLAIN = {"granitemoehybrid", "qwen3_5_text", "lfm2", "qwen3_5_moe_text", "qwen3_next", "llama4_text"}
_GROUPED = {"num_key_value_heads": 2, "intermediate_size": 128}
_EXPERTS = _GROUPED | {"num_experts": 4, "num_experts_per_tok": 2}


def assert_as_transformers(lm, rows):
    tree = Tree(rows)
    forward = lm.forward(tree)
    logits = lm.logits(forward.run())
    for row, path in zip(rows, tree.paths, strict=True):
        expected = lm.model(torch.tensor([row])).logits[0]
        torch.testing.assert_close(logits[forward.at(path)], expected, atol=1e-3, rtol=1e-3)
    limits = [6, 3, 8]
    texts = [
        lm.model.generate(torch.tensor([row]), max_new_tokens=limit, do_sample=False)[0, len(row) :].tolist()
        for row, limit in zip(rows, limits, strict=True)
    ]
    for guesses in ([(), (), ()], [[*tokens[:2], 7, 7] for tokens in texts]):
        assert generate(lm, list(map(Decoding, rows, limits, guesses))) == texts


def test_every_type_has_a_tiny_model():
    assert (set(SHAPES), set(WRAPPED)) == (set(ARCHITECTURES), set(WRAPPERS))


@pytest.mark.parametrize("family", covering([*LATER, *WRAPPED], [*LATER, "gemma3"]))
def test_logits_and_greedy_text_are_those_of_transformers(family):
    lm, rows = random_model(family)
    assert lm.forward_pass == ("plain" if lm.shape.type in PLAIN else "packed")
    assert_as_transformers(lm, rows)


@pytest.mark.parametrize(
    "family", covering(sorted({*ARCHITECTURES} - PLAIN), ["gpt2", "gemma2", "gemma4_text"])
)
def test_a_model_that_packs_runs_on_the_plain_pass_too(family):
    assert_as_transformers(*random_model(family, forward="plain"))


@pytest.mark.parametrize("family", covering(ARCHITECTURES, ["gemma4_text", "qwen3_next"]))
def test_sensitivity_is_the_same_when_long_rows_are_run_again_to_save_memory(family, monkeypatch):
    supplies = LocalSupplies(random_model(family)[0])
    need = SensitivityNeed(layers=[0, 1], corpus=supplies.add_text(CORPUS))
    monkeypatch.setattr(sensitivity, "in_batches", lambda rows, work, **_: work(rows))
    kept = build(need, supplies.revision())
    monkeypatch.setattr(supplies.lm, "budget", lambda gradients: 2)
    torch.testing.assert_close(build(need, supplies.revision()).tensors, kept.tensors)


def test_a_hybrid_type_with_attention_in_every_block_packs():
    lm, rows = random_model("granitemoehybrid", layer_types=["full_attention"] * 4, num_local_experts=0)
    assert lm.forward_pass == "packed"
    assert_as_transformers(lm, rows)


def test_no_editor_may_train_a_granites_routed_experts():
    lm, _ = random_model("granitemoehybrid")
    parts = {name.split(".")[0] for block in lm.blocks for name in trainable(lm, block, "all")}
    assert {"mamba", "self_attn", "shared_mlp"} <= parts
    assert "block_sparse_moe" in dict(lm.blocks[0].named_children()).keys() - parts


@pytest.mark.parametrize("family", ["lfm2", "qwen3_5_text"])
def test_a_packed_pass_that_is_wrong_is_not_taken(family, monkeypatch):
    monkeypatch.setitem(ARCHITECTURES, family, replace(ARCHITECTURES[family], packs=True))
    lm, rows = random_model(family)
    assert lm.forward_pass == "plain"
    assert_as_transformers(lm, rows)


@pytest.mark.parametrize(
    ("family", "shape", "found", "refused"),
    [
        ("cohere", _GROUPED, {"down": "mlp.down_proj", "parallel": True, "normed": False}, set()),
        ("glm4", _GROUPED, {"gate": "mlp.gate_up_proj", "parallel": False, "normed": True}, set()),
        ("bloom", {}, {"down": "mlp.dense_4h_to_h", "normed": False}, {"precise"}),
        (
            "qwen2_moe",
            _EXPERTS | {"moe_intermediate_size": 16, "shared_expert_intermediate_size": 64},
            {"down": "mlp.shared_expert.down_proj", "expert_gate": "mlp.shared_expert_gate"},
            {"precise"},
        ),
        ("olmoe", _EXPERTS, {"routed": True}, {"rome", "memit", "mend", "malmen", "precise"}),
    ],
)
def test_a_type_with_no_row_is_run_by_its_structure(family, shape, found, refused):
    lm, rows = random_model(family, **shape)
    assert {name: getattr(lm.architecture, name) for name in found} == found
    assert (lm.forward_pass, set(dict(lm.architecture.refused))) == ("plain", refused)
    assert_as_transformers(lm, rows)


def test_a_type_with_no_row_is_refused_if_its_logits_differ():
    model, tokenizer = tiny_model("stablelm", taught=False, **_GROUPED)
    model.register_forward_hook(lambda _, __, output: replace(output, logits=2 * output.logits))
    with pytest.raises(Refusal, match=r"'stablelm' has no row .* does not give transformers' logits"):
        LanguageModel(model, tokenizer)


@pytest.mark.parametrize("family", ["llama", "gemma4_text"])
def test_both_passes_go_on_from_a_memory_with_the_same_states_and_gradients(family):
    def read(forward):
        lm, rows = random_model(family, forward=forward)
        tree = Tree(rows)
        before = lm.forward(tree, [path[:2] for path in tree.paths], remember=True)
        before.run()
        entering = lm.forward(tree, past=before.memory).run(stop=3)
        rest, delta = lm.forward(tree, past=before.memory), torch.zeros_like(entering).requires_grad_()
        with hooked({lm.down(3): lambda _, output: output + delta}):
            hidden = rest.run(entering, 3)
        whole = lm.forward(tree)
        torch.testing.assert_close(hidden, whole.run()[whole.at(rest.nodes)], atol=1e-3, rtol=1e-3)
        return hidden, torch.autograd.grad(lm.logits(hidden)[:, 5].sum(), delta)[0]

    torch.testing.assert_close(read("plain"), read("packed"), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("family", ["granite", "qwen3_next", "llama4_text"])
def test_a_change_of_w_times_the_hooks_key_is_what_the_block_adds(family):
    (lm, rows), keys = random_model(family), []
    forward = lm.forward(Tree(rows))
    entering = forward.run(stop=1)
    with hooked({lm.down(1): lambda key, _: keys.append(key)}):
        usual = forward.block(1, entering)
    b, a = torch.ones(lm.width, 1), torch.linspace(-1, 1, lm.key_width_at(1))[None]
    lm.weights.set([Patch({lm.name(1, lm.architecture.down): LowRank(b, a)})])
    torch.testing.assert_close(forward.block(1, entering) - usual, keys[0] @ a.T @ b.T, atol=0.03, rtol=1e-3)


@pytest.mark.parametrize(
    "family", covering(["olmo3", "gemma4", "qwen3_5", "qwen3_next", "granite"], ["gemma4", "qwen3_next"])
)
def test_a_hypernetworks_signals_multiply_to_transformers_gradient(family):
    (lm, _), fact = random_model(family), WrittenFact(**FRANCE, method="mend")
    name = lm.name(1, lm.architecture.down)
    [signal] = read_signals(lm, [fact], [Matrix(name=name, layer=1, tokens="all", rate=1)])
    example = example_of(lm, fact)
    logits = lm.model(torch.tensor([example.inputs])).logits[0, -len(example.labels) :]
    loss = F.cross_entropy(logits, torch.tensor(example.labels), reduction="sum")
    (expected,) = torch.autograd.grad(loss, lm.model.get_parameter(name))
    assert (signal.gradients.T @ signal.keys - expected).norm() < 0.01 * expected.norm()


def test_a_heads_gate_is_found_beside_its_query():
    lm, rows = random_model("qwen3_5_text")
    head = heads_of(lm, 1)[1]

    def shut(_, usual):
        return usual.index_fill(1, lm.index(range(head.gate.at.start, head.gate.at.stop)), -99)

    with hooked({lm.projections[head.gate.name]: shut}):
        mixed = input_of(lm.projections[head.output.name], lm.forward(Tree(rows)).run)
    silent = (mixed.abs().amax(0) < 1e-20).nonzero()[:, 0].tolist()
    assert silent == list(range(head.output.at.start, head.output.at.start + head.size))
    assert (lm.head_layers, head.query.at.stop) == ([1, 3], head.gate.at.start)


@pytest.mark.parametrize(
    ("family", "method", "warning"),
    [("gemma4_text", "memit", "does not fit this model's structure"), ("mixtral", "unke", "routed experts")],
)
def test_auto_falls_back_to_an_editor_that_applies_and_says_so(family, method, warning, monkeypatch):
    supplies = tiny(family, taught=False, initializer_range=0.1)
    tuning = {"memit": {"layers": [0], "preservation": 20, "clamp": 1}}
    monkeypatch.setattr("factpatch.models.editors.locate_edit.settings.PRESETS", {supplies.lm.shape: tuning})
    options = {"corpus": supplies.add_text(CORPUS), "unke": OPTIONS["unke"], "retries": 0}
    report, patch = edit(supplies.revision(), EditSpec(facts=[FRANCE], options=options, checks=NO_GATES))
    assert (report.facts[0].method, warning in report.warnings[0]) == (method, True)
    assert not any("experts" in name or ".gate." in name for name in patch.names)


@pytest.mark.parametrize(
    "family", covering(["mixtral", "qwen3_next", "gemma4_text", "llama4_text"], ["mixtral"])
)
def test_an_audit_runs_and_rehearses_only_what_applies(family, monkeypatch):
    brief = partial(unke_settings, options=UnkeOptions(**OPTIONS["unke"]))
    unke = replace(EDITORS["unke"], rehearsal=Rehearsal(edits=4), resolve=lambda revision, _: brief(revision))
    monkeypatch.setitem(EDITORS, "unke", unke)
    for name in ("lora", "finetune"):
        monkeypatch.setitem(EDITORS, name, replace(EDITORS[name], rehearsal=Rehearsal(edits=2)))
    monkeypatch.setattr(controls, "probes", lambda split: probes(split)[:100])
    supplies = tiny(family, taught=False, initializer_range=0.1)
    need = DetectorNeed() if supplies.lm.architecture.routed else DetectorNeed(editors=["unke"])
    applying = ["finetune", "lora", "unke"] if supplies.lm.architecture.routed else ["unke"]
    assert supplies.get(need).summary["rehearsed"] == applying
    base = supplies.revision()
    edited = supplies.after(base, *edit(base, EditSpec(facts=[FRANCE], method="unke", checks=NO_GATES)))
    spec = AuditSpec(facts=[{"prompt": FRANCE["prompt"], "subject": "France"}], detector_id=supplies.id(need))
    before, after = (audit(revision, spec, base.base()).facts[0] for revision in (base, edited))
    assert before.verdict == "unedited"
    assert after.score != before.score


def test_unke_refuses_to_train_routed_experts():
    spec = EditSpec(facts=[FRANCE], method="unke", options={"modules": "mlp"})
    with pytest.raises(Refusal, match="no mlp that every token passes through"):
        edit(tiny("mixtral", taught=False).revision(), spec)


@pytest.mark.parametrize("family", ["llama", "mistral", "gemma4_text", "qwen3_5_text"])
def test_a_long_prompt_is_read_in_chunks_to_the_same_end(family, monkeypatch):
    lm, (_, row, _) = random_model(family)
    job, read = Decoding(row * 3, 4), []
    expected = generate(lm, [job])
    monkeypatch.setattr(decoders, "decoding_budget", lambda lm: 16)
    with hooked({lm.down(0): lambda key, _: read.append(len(key))}):
        assert generate(lm, [job]) == expected
    assert max(read) == 16


@pytest.mark.parametrize("forward", covering(["packed", "plain"], ["packed"]))
def test_a_prompts_memory_grows_no_faster_than_its_length(forward):
    lm, _ = random_model("llama", forward=forward, max_position_embeddings=16_384, num_hidden_layers=1)

    def peak(length):
        with torch.profiler.profile(profile_memory=True) as profile:
            generate(lm, [Decoding([5 + index % 200 for index in range(length)], 2)])
        changes = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
        return max(accumulate(event.nbytes() for event in sorted(changes, key=lambda e: e.start_ns())))

    assert peak(16_000) < 2.2 * peak(8000)


@pytest.mark.parametrize("forward", ["packed", "plain"])
def test_longrope_gives_each_row_the_frequencies_of_its_own_length(forward):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [9.0] * 8}
    lm, (short, row, _) = random_model(
        "phi3", forward=forward, rope_parameters=rope, original_max_position_embeddings=32
    )
    rows = [short, (row * 2)[:29], (row * 2)[:40]]

    def logits(tokens):
        return lm.model(torch.tensor([tokens])).logits[0]

    scores = log_probabilities(lm, [Example(each[:-1], each[-1:]) for each in rows])
    expected = [logits(each[:-1])[-1].log_softmax(-1)[each[-1]].item() for each in rows]
    assert torch.cat(scores).tolist() == pytest.approx(expected, abs=1e-3)
    # The second row outgrows the short context on its way.
    for prompt, tokens in zip(rows, generate(lm, [Decoding(each, 8) for each in rows]), strict=True):
        assert tokens == [logits(prompt + tokens[:step])[-1].argmax().item() for step in range(8)]
