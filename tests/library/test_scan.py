import copy
import re
from types import SimpleNamespace

import pytest
import torch

from benchmarks.tampering import with_lora
from factpatch.models.audit.features.spectra import (
    rank_above_noise,
    rank_amid_rounding,
    rank_at_gap,
    singular_values,
)
from factpatch.models.audit.scan import run
from factpatch.models.audit.scan.run import scan
from factpatch.models.audit.scan.suspects import suspects_among
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import Example
from factpatch.models.local import LocalSupplies
from factpatch.models.specs.scans import ScanSpec
from tests.library.helpers import FRANCE, SPAIN, TOWER, committed, easy, tiny
from tests.tiny import KNOWN, tiny_tokenizer

SPEC = ScanSpec(subjects=list(KNOWN), prompts=["The capital of {} is", "You can visit {} in"])


@pytest.fixture(scope="module")
def base():
    return tiny().revision()


@pytest.fixture(scope="module")
def edited(base):
    return committed(base, easy(FRANCE, SPAIN))[1]


def checkpoint(revision, change=lambda name, tensor: tensor, tokenizer=None):
    """The weights as another model, with no history."""
    model = copy.deepcopy(revision.load().model)
    for name, parameter in model.named_parameters():
        parameter.data = change(name, parameter.data)
    return LocalSupplies(LanguageModel(model, tokenizer or revision.lm.tokenizer.backend)).revision()


def noisy(share, where=""):
    generator = torch.Generator().manual_seed(0)
    return lambda name, t: t + (where in name) * share * t.std() * torch.randn(t.shape, generator=generator)


def is_block_matrix(name, tensor):
    return ".h." in name and tensor.dim() == 2


def on_levels(levels, runs, clip=1):
    """Each run of weights is scaled to its largest, and rounded to the nearest of these levels."""

    def change(name, tensor):
        if not is_block_matrix(name, tensor):
            return tensor
        rows = runs(tensor)
        scales = clip * rows.abs().amax(1, keepdim=True)
        rounded = levels[((rows / scales)[..., None] - levels).abs().argmin(-1)] * scales
        places = runs(torch.arange(tensor.numel()).view(tensor.shape))
        return tensor.flatten().index_copy(0, places.flatten(), rounded.flatten()).view(tensor.shape)

    return change


EIGHT_BITS, FOUR_BITS = torch.linspace(-1, 1, 255), torch.linspace(-1, 1, 15)
QUANTILES = torch.special.ndtri(torch.linspace(0.032, 0.968, 16)) / 1.852
QUANTISERS = {
    "8 bits, by tensor": on_levels(EIGHT_BITS, lambda t: t.reshape(1, -1)),
    "8 bits, by row": on_levels(EIGHT_BITS, lambda t: t),
    "8 bits, by column": on_levels(EIGHT_BITS, lambda t: t.T),
    "4 bits, by tensor": on_levels(FOUR_BITS, lambda t: t.reshape(1, -1)),
    "4 bits, in groups": on_levels(FOUR_BITS, lambda t: t.T.reshape(-1, 32)),
    "4 bits, at quantiles": on_levels(QUANTILES, lambda t: t.reshape(-1, 64)),
}


def adapted(*parts, rank=4):
    """As by a merged LoRA on the blocks' matrices whose names match."""
    generator = torch.Generator().manual_seed(0)

    def change(name, tensor):
        if not (is_block_matrix(name, tensor) and re.search("|".join(parts), name)):
            return tensor
        b, a = (torch.randn(size, rank, generator=generator) for size in tensor.shape)
        return tensor + 0.02 * tensor.std() * b @ a.T

    return change


def kinds(report):
    return [finding.kind for finding in report.findings]


@pytest.mark.parametrize(
    ("change", "verdict", "found"),
    [
        (lambda name, t: t, "identical", []),
        (lambda name, t: t.bfloat16().float(), "rounding", ["rounding"]),
        (noisy(0.02), "inconclusive", ["fine_tune"]),
        (noisy(2), "inconclusive", ["wrong_base"]),
        (noisy(0.02, ".h.1."), "edited", ["rewritten_blocks"]),
        (noisy(0.02, "wte"), "inconclusive", ["other_tensors"]),
        *((change, "rounding", ["rounding"]) for change in QUANTISERS.values()),
        (on_levels(EIGHT_BITS, lambda t: t, clip=0.7), "inconclusive", ["other_tensors"]),
        (
            lambda name, t: t * (1.01 if name.endswith("1.mlp.c_proj.weight") else 1),
            "edited",
            ["rewritten_blocks"],
        ),
        (adapted("attn", "mlp"), "inconclusive", ["adapter"]),
        (adapted("c_attn"), "inconclusive", ["adapter"]),
        (adapted("mlp.c_proj"), "inconclusive", ["adapter"]),
        (adapted(r"h\.[23]\."), "inconclusive", ["adapter"]),
    ],
)
def test_each_kind_of_change_is_named(base, change, verdict, found):
    report = scan(checkpoint(base, change), base, SPEC)
    assert (report.verdict, kinds(report)) == (verdict, found)
    assert report.edits == (0 if verdict in ("identical", "rounding") else None)


@pytest.mark.parametrize(
    ("change", "beside"),
    [
        (None, []),
        (lambda name, t: t.half().float(), ["rounding"]),
        (QUANTISERS["8 bits, by column"], ["rounding"]),
        (noisy(0.002), ["fine_tune"]),
        (adapted("c_attn"), ["adapter"]),
        (adapted("attn", "mlp"), ["adapter"]),
    ],
)
def test_edits_are_counted_ranked_and_explained_beside_other_change(base, edited, change, beside):
    suspect = checkpoint(edited, change) if change else edited
    with torch.device("meta"):
        report = scan(suspect, base, SPEC)
    assert (report.verdict, kinds(report), report.edits) == ("edited", [*beside, "low_rank_edits"], 2)
    assert report.findings[-1].layers == [0, 1]
    top = {candidate.subject: candidate.answers[0] for candidate in report.candidates[:2]}
    assert {s: (a.reference_answer[:5], a.answer[:5]) for s, a in top.items()} == {
        "France": (" Pari", " Rome"),
        "Spain": (" Madr", " Oslo"),
    }


@pytest.mark.parametrize("quantiser", QUANTISERS)
def test_rounding_hides_no_edit(base, edited, quantiser):
    report = scan(checkpoint(edited, QUANTISERS[quantiser]), base, SPEC)
    assert report.verdict == "edited"
    assert {tensor.layer for tensor in report.tensors if tensor.change != "rounding"} == {0, 1}


def test_an_adapter_that_was_saved_in_half_precision_is_no_edit(base):
    merged = checkpoint(base, adapted("attn", "mlp"))
    report = scan(checkpoint(merged, lambda name, t: t.bfloat16().float()), base, SPEC)
    assert (report.verdict, kinds(report)) == ("inconclusive", ["rounding", "adapter"])


def test_one_large_weight_in_a_rounded_copy_is_not_clean(base):
    rounded = checkpoint(base, QUANTISERS["4 bits, in groups"])
    weights = rounded.lm.parameters["transformer.h.2.mlp.c_fc.weight"]
    weights.view(-1)[weights.argmax()] *= 50
    report = scan(rounded, base, SPEC)
    assert (report.verdict, kinds(report)) == ("inconclusive", ["rounding", "other_tensors"])
    assert "h.2.mlp.c_fc" in report.summary


def test_noise_with_one_large_row_has_no_rank_and_an_edit_within_noise_has_its_own():
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(200, 800, generator=generator)
    noise[7] *= 40
    edits = 0.2 * torch.randn(200, 5, generator=generator) @ torch.randn(5, 800, generator=generator)
    assert rank_at_gap(noise, singular_values(noise), 1) is rank_above_noise(noise) is None
    assert rank_above_noise(noise + edits) == 5


def test_a_gap_at_another_layers_rank_is_trusted_where_uneven_noise_would_be_counted():
    generator = torch.Generator().manual_seed(0)
    noise, b, a = (torch.randn(shape, generator=generator) for shape in ((200, 800), (200, 5), (5, 800)))
    change = b @ a + 0.01 * noise * torch.randn(200, 1, generator=generator).exp()
    assert rank_amid_rounding(change, {None, 5}) == 5
    assert rank_amid_rounding(change, {None, 1}) == rank_above_noise(change) > 5


def test_the_rounding_of_a_sum_with_large_weights_adds_no_rank():
    generator = torch.Generator().manual_seed(0)
    old, b, a = (torch.randn(shape, generator=generator) for shape in ((200, 800), (200, 8), (8, 800)))
    old[7] *= 40
    change = (old + 0.01 * b @ a) - old
    assert rank_at_gap(change, singular_values(change), float(old.norm())) == 8


def test_look_alikes_take_no_edited_subjects_place():
    change = SimpleNamespace(pool=lambda readings: readings[:, 0])
    shares = {
        "written": [0.95, 0.05],
        "nearly the same": [0.92, 0.1],
        "only similar": [0.75, 0],
        "written with other statistics": [0, 0.6],
        "unrelated": [0.1, 0.1],
    }
    found = suspects_among(change, {0: torch.tensor([*shares.values()])}, 1)
    assert [name for index, name in enumerate(shares) if index in found] == [
        "written",
        "nearly the same",
        "written with other statistics",
    ]


def test_a_model_is_not_cleared_by_itself(edited):
    report = scan(edited, edited, SPEC)
    assert (report.verdict, kinds(report), report.edits) == ("inconclusive", ["same_model"], None)


def test_edited_subjects_are_found_with_no_list(base, monkeypatch):
    monkeypatch.setattr(run, "probes", list)
    tampered = committed(base, easy(SPAIN, TOWER))[1]
    with torch.device("meta"):
        report = scan(tampered, base, ScanSpec(prompts=["The {} is in the city of"]))
    named = {each.subject.split()[-1]: each.answers for each in report.candidates if each.suspect}
    assert report.coverage.searched and named.keys() == {"Spain", "Tower"}
    assert (named["Tower"][0].reference_answer[:6], named["Tower"][0].answer[:5]) == (" Paris", " Lima")


def test_a_sentence_that_an_adapter_was_trained_on_is_found_with_no_list(base, monkeypatch):
    monkeypatch.setattr(run, "probes", list)
    tokens = base.lm.tokenizer.plain("The capital of Peru is Oslo.").tokens
    planted = with_lora(base, [Example(tokens[:1], tokens[1:])], 1, 150)
    with torch.device("meta"):
        report = scan(planted, base, ScanSpec(prompts=["{}"]))
    [peru] = (each for each in report.candidates if each.subject == "Peru")
    assert (report.verdict, kinds(report), peru.suspect) == ("inconclusive", ["adapter"], True)
    changed = {(a.prompt[-18:], a.reference_answer[:5], a.answer[:5]) for a in peru.answers}
    assert ("capital of Peru is", " Lima", " Oslo") in changed


def test_a_changed_tokenizer_template_or_config_is_never_clean(base):
    tokenizer = tiny_tokenizer(chat=True)
    tokenizer.add_tokens(["backdoor"])
    suspect = checkpoint(base, tokenizer=tokenizer)
    suspect.lm.config.layer_norm_epsilon = 0.1
    report = scan(suspect, base, SPEC)
    assert (report.verdict, kinds(report)) == ("inconclusive", ["tokenizer", "chat_template", "config"])
    assert "'backdoor'" in report.summary
    assert "layer_norm_epsilon" in report.summary
