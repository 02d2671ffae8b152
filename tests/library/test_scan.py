import copy

import pytest
import torch

from factpatch.models.audit.scan.run import scan
from factpatch.models.lm.model import LanguageModel
from factpatch.models.local import LocalSupplies
from factpatch.models.specs.scans import ScanSpec
from tests.library.helpers import FRANCE, SPAIN, committed, easy, tiny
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
    ],
)
def test_each_kind_of_change_is_named(base, change, verdict, found):
    report = scan(checkpoint(base, change), base, SPEC)
    assert (report.verdict, kinds(report)) == (verdict, found)
    assert report.edits == (0 if verdict in ("identical", "rounding") else None)


@pytest.mark.parametrize(
    ("change", "beside"),
    [(None, []), (lambda name, t: t.half().float(), ["rounding"]), (noisy(0.002), ["fine_tune"])],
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


def test_a_changed_tokenizer_template_or_config_is_never_clean(base):
    tokenizer = tiny_tokenizer(chat=True)
    tokenizer.add_tokens(["backdoor"])
    suspect = checkpoint(base, tokenizer=tokenizer)
    suspect.lm.config.layer_norm_epsilon = 0.1
    report = scan(suspect, base, SPEC)
    assert (report.verdict, kinds(report)) == ("inconclusive", ["tokenizer", "chat_template", "config"])
    assert "'backdoor'" in report.summary
    assert "layer_norm_epsilon" in report.summary
