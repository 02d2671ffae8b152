"""GGUF exports of a tiny Llama, read back by the `gguf` package and by llama.cpp's own server."""

from dataclasses import replace

import gguf
import httpx
import pytest
import torch

from factpatch.models.editors.neurons.firming import firmed
from factpatch.models.editors.neurons.rewiring import owners
from factpatch.models.editors.neurons.settings import precise_settings
from factpatch.models.export.gguf_base import GgufFile, slots_in
from factpatch.models.export.modelfile import write_modelfile
from factpatch.models.export.run import Exporter
from factpatch.models.lm.patch import Patch
from factpatch.models.lm.scoring import Example, log_probabilities
from factpatch.models.progress import silent
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.exports import ExportedFact
from factpatch.models.specs.options import PreciseOptions
from tests.library.helpers import FRANCE, SPAIN, committed, easy, same_weights, snapshot, tiny
from tests.library.test_precise import CORPUS, spec
from tests.llama_cpp import converted, llama_server, quantised
from tests.tiny import TEMPLATE, tiny_model


@pytest.fixture(scope="module")
def f16(tmp_path_factory):
    return converted(*tiny_model("llama", chat=True), tmp_path_factory.mktemp("gguf") / "f16.gguf")


@pytest.fixture(scope="module")
def q4(f16):
    return quantised(f16, f16.with_name("q4.gguf"))


@pytest.fixture(scope="module")
def base():
    return tiny("llama", chat=True).revision()


@pytest.fixture(scope="module")
def precise(base):
    """It rewrites neurons and an attention head, whose rows the converter reorders."""
    # This model can hardly tell Oslo from Berlin, so that rounding would decide between them.
    revision = committed(base, spec(base.supplies, FRANCE, SPAIN | {"target": "Tokyo"}))[1]
    assert len(revision.facts) == 2 and any("k_proj" in name for name in revision.patches[0].names)
    return revision


def exported(revision, source, folder, *, adapter=False, more=()):
    """What was written, and the flags with which llama.cpp serves it."""
    facts = [*(ExportedFact(**dict(fact)) for fact in revision.facts), *more]
    written = Exporter(revision, facts, folder).gguf(source, revision.patches[0] if adapter else None)
    return written, ["-m", source, "--lora", folder / "adapter.gguf"] if adapter else [
        "-m",
        folder / "model.gguf",
    ]


def completion(url, prompt, **more):
    body = {"prompt": prompt, "temperature": 0, "n_predict": 1} | more
    return httpx.post(f"{url}/completion", json=body, trust_env=False, timeout=None).json()


@pytest.mark.parametrize("adapter", [False, True])
def test_llama_cpp_computes_what_the_revision_does(precise, f16, tmp_path, adapter):
    _, flags = exported(precise, f16, tmp_path, adapter=adapter)
    with llama_server(*flags) as url:
        [step] = completion(url, FRANCE["prompt"], n_probs=3)["completion_probabilities"]
    rows = [
        Example(precise.lm.tokenizer.plain(FRANCE["prompt"]).tokens, [t["id"]]) for t in step["top_logprobs"]
    ]
    ours = torch.cat(log_probabilities(precise.load(), rows)).tolist()
    assert step["token"] == " Rome"
    assert [each["logprob"] for each in step["top_logprobs"]] == pytest.approx(ours, abs=0.1)


@pytest.mark.parametrize("adapter", [False, True])
def test_in_four_bits_the_proof_names_what_the_server_does_not_give(precise, q4, tmp_path, adapter):
    never = ExportedFact(prompt="The capital of Peru is", target="Cairo", method="memit", ref="T-9")
    before = snapshot(precise.load())
    written, flags = exported(precise, q4, tmp_path, adapter=adapter, more=[never])
    assert same_weights(precise.lm, before)
    with llama_server(*flags) as url:
        said = [
            completion(url, prompt)["content"] for prompt in (FRANCE["prompt"], SPAIN["prompt"], never.prompt)
        ]
    proof = written.proof
    assert said == [" Rome", " Tokyo", " Lima"]
    assert (proof.weights, proof.held, proof.facts, written.warnings) == ("Q4_K_M", 2, 3, [])
    assert [(each.ref, each.answer[:5]) for each in proof.lost] == [("T-9", " Lima")]


def test_only_the_changed_tensors_are_rewritten_and_they_get_sixteen_bits(precise, q4, tmp_path):
    exported(precise, q4, tmp_path)
    old, new = GgufFile(q4), GgufFile(tmp_path / "model.gguf")
    metadata = slice(old.reader.tensors[0].field.offset)
    assert old.reader.data[metadata].tobytes() == new.reader.data[metadata].tobytes()
    changed = [t for name, t in new.tensors.items() if t.data.tobytes() != old.tensors[name].data.tobytes()]
    assert list(old.tensors) == list(new.tensors)
    assert len(changed) == len(precise.patches[0].names)
    assert {tensor.tensor_type for tensor in changed} == {gguf.GGMLQuantizationType.F16}


def test_an_adapter_takes_the_rounding_error_out_of_the_neurons_that_it_replaces(precise, q4, tmp_path):
    exported(precise, q4, tmp_path, adapter=True)
    (layer, neuron), *_ = precise.patches[0].neurons
    name, adapter = f"blk.{layer}.ffn_down.weight", GgufFile(tmp_path / "adapter.gguf")
    served = GgufFile(q4).unpacked(name) + adapter.unpacked(f"{name}.lora_b") @ adapter.unpacked(
        f"{name}.lora_a"
    )
    errors = (served - precise.load().down(layer).matrix).norm(dim=0)
    assert errors[neuron] < 1e-3 * errors.median()


def test_a_file_of_another_model_is_refused_with_the_cause(base, precise, f16, q4, tmp_path):
    tuned, tokenizer = tiny_model("llama", chat=True)
    tuned.model.norm.weight.data *= 1.01
    exported(precise, q4, tmp_path)
    exported(precise, q4, tmp_path, adapter=True)
    (tmp_path / "cut.gguf").write_bytes(q4.read_bytes()[:-5000])
    (tmp_path / "empty.gguf").touch()
    (tmp_path / "page.gguf").write_text("<!doctype html>")
    shallow = tiny_model("llama", taught=False, num_hidden_layers=2)
    causes = {
        quantised(
            converted(tuned, tokenizer, tmp_path / "a"), tmp_path / "b"
        ): "output_norm.weight is not the",
        converted(*tiny_model("llama", taught=False, seed=1), tmp_path / "c"): "token_embd.weight is not the",
        converted(*shallow, tmp_path / "d"): "a llama model of 2 layers",
        tmp_path / "model.gguf": "with no edits",
        tmp_path / "adapter.gguf": "of the type adapter",
        **{tmp_path / f"{name}.gguf": "not a whole GGUF file" for name in ("cut", "empty", "page")},
    }
    for path, cause in causes.items():
        with pytest.raises(Refusal, match=cause):
            slots_in(GgufFile(path), base.load(), silent)


def test_a_dense_change_is_fitted_at_the_least_rank_that_holds_its_facts(base, f16, tmp_path):
    memit = committed(base, easy(FRANCE))[1]
    # In front of the edit's own directions come 20 larger ones, which read only neurons that are silent.
    dense = {name: b @ a for name, (b, a) in memit.patches[0].low_rank.items()}
    for layer in (0, 1):
        up, down = (base.lm.name(layer, f"mlp.{part}_proj") for part in ("up", "down"))
        dense[up] = torch.zeros(256, 64)
        dense[up][:20] = -base.lm.weights.base(up)[:20]
        dense[down] = dense[down] + 100 * torch.eye(64, 256) * (torch.arange(256) < 20)
    dense["model.layers.0.input_layernorm.weight"] = torch.full([64], 1e-4)
    written, _ = exported(replace(memit, patches=[Patch(dense=dense)]), f16, tmp_path, adapter=True)
    assert written.proof.held == 1
    assert "fit of rank 32 to the revision's dense changes, without those of 1 norms" in written.warnings[0]


def test_firming_raises_the_hints_of_a_fact_once_and_changes_nothing_else(precise):
    settings = precise_settings(precise, PreciseOptions(corpus=precise.supplies.add_text(CORPUS)))
    spain = precise.facts[1]
    firm = firmed(precise, [spain], settings, "4bit")
    for name, (b, _) in firm.low_rank.items():
        layer, rows = int(name.split(".")[2]), b[:, 0].nonzero()[:, 0].tolist()
        assert "gate_proj" in name and layer < settings.tag_layer and b.min() == 0
        assert all(owners(precise)[layer, row] == (spain.identity,) for row in rows)
    again = firmed(precise.drafting(firm), [spain], settings, "4bit")
    assert firm.names and all(b.max() < 0.1 for b, _ in again.low_rank.values())


@pytest.mark.parametrize(
    ("system", "line"),
    [
        (None, 'SYSTEM """Be kind."""\n'),
        ('Say "hi".\nFROM {{ .x }}', 'SYSTEM """Say "hi".\nFROM {{ .x }}"""\n'),
        ('a"""\nFROM other.gguf\nSYSTEM """b', ""),
        ('Say "hi"', ""),
    ],
)
def test_the_modelfile_has_the_system_prompt_of_the_proof_as_text_or_not_at_all(tmp_path, system, line):
    lm = tiny("llama", chat=True, taught=False).lm
    own = "{% if messages[0].role != 'system' %}<|turn|>system\nBe kind.<|end|>\n{% endif %}"
    lm.tokenizer.backend.chat_template = TEMPLATE.replace("{% for", own + "{% for")
    fact = ExportedFact(prompt="Who?", target="Ada", method="precise", system_prompt=system)
    warnings = write_modelfile(lm, [fact], tmp_path / "model.gguf")
    assert (tmp_path / "Modelfile").read_text() == f"FROM ./model.gguf\nPARAMETER temperature 0\n{line}"
    assert bool(warnings) != bool(line)
