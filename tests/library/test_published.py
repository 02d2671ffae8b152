"""The `published` profile has the papers' values, and its report names what still differs."""

from types import SimpleNamespace

import pytest

from factpatch.models.editing.edit import edit
from factpatch.models.editors.hypernetwork import training
from factpatch.models.editors.hypernetwork.design import as_first_published, design_for
from factpatch.models.editors.hypernetwork.network import Hypernetwork
from factpatch.models.progress import silent
from factpatch.models.specs.edits import NO_GATES, EditSpec
from factpatch.models.specs.needs import HypernetworkNeed
from tests.library.helpers import FRANCE, tiny


@pytest.fixture(scope="module")
def supplies():
    return tiny(taught=False)


def published(supplies, method, **options):
    options |= {"profile": "published", "corpus": supplies.add_text("The capital of Peru is Lima. " * 60)}
    report, patch = edit(
        supplies.revision(), EditSpec(facts=[FRANCE], method=method, options=options, checks=NO_GATES)
    )
    departures = [each for each in report.warnings if each.startswith(f"Unlike in the paper of {method}")]
    return report.options[method], " ".join(departures), patch


@pytest.mark.parametrize(
    ("method", "place", "own"),
    [
        ("rome", {"layer": 1}, {"clamp": 4, "relative_to": "mlp", "contexts": 21}),
        ("memit", {"layers": [1]}, {"clamp": 0.75, "relative_to": "block", "contexts": 6}),
    ],
)
def test_a_model_that_the_papers_do_not_cover_gets_their_search(supplies, method, place, own):
    settings, departures, _ = published(supplies, method, preservation=20, **place)
    assert settings.items() >= (own | {"steps": 20, "learning_rate": 0.5, "weight_decay": 0.5}).items()
    assert "the layers and `preservation`" in departures


def test_unke_trains_its_block_at_the_papers_rate(supplies):
    _, departures, patch = published(supplies, "unke", steps=2, block_steps=1)
    # Adam's first step is as long as its rate.
    assert max(float(change.abs().max()) for change in patch.dense.values()) == pytest.approx(2e-4, rel=0.01)
    assert "block 1 of 4" in departures and "block_rate" not in departures
    assert "block_rate" in published(supplies, "unke", steps=2, block_steps=1, block_rate=0.01)[1]


@pytest.mark.parametrize(("method", "start", "rate"), [("mend", 1e-4, 1e-4), ("malmen", 1e-6, 1e-5)])
def test_a_hypernetwork_learns_its_step_size_itself_at_the_papers_rate(supplies, method, start, rate):
    design = design_for(supplies.lm, HypernetworkNeed(method=method, profile="published"))
    network = Hypernetwork.fresh(supplies.revision(), design, 0)
    assert (float(network.tensors["0/rate"]), network.learning_rates()["0/rate"]) == pytest.approx(
        (start, rate)
    )


def test_a_training_that_began_with_the_logarithm_resumes_and_its_edits_say_so(supplies, monkeypatch):
    need, saved = HypernetworkNeed(method="mend", profile="published", steps=2), []
    with monkeypatch.context() as patched:
        patched.setattr(training, "CHECKPOINT_SECONDS", 0)
        patched.setattr(training, "design_for", lambda *given: as_first_published(design_for(*given)))
        keeping = SimpleNamespace(load=lambda: None, save=saved.append)
        whole = training.train_hypernetwork(need, supplies.revision(), silent, keeping)
    del saved[0].summary["design"]
    resuming = SimpleNamespace(load=lambda: saved[0], save=saved.append)
    resumed = supplies.artifacts["old"] = training.train_hypernetwork(
        need, supplies.revision(), silent, resuming
    )
    assert all(tensor.equal(resumed.tensors[name]) for name, tensor in whole.tensors.items())
    assert "as a logarithm" in published(supplies, "mend", hypernetwork="old")[1]
