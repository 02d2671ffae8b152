from types import SimpleNamespace

import pytest
import torch

from factpatch.models.artifact import Artifact
from factpatch.models.builders import build
from factpatch.models.editing.edit import edit
from factpatch.models.editing.routing import route
from factpatch.models.editors.hypernetwork import training
from factpatch.models.editors.hypernetwork.design import design_for, first_design
from factpatch.models.editors.hypernetwork.episodes import draw
from factpatch.models.editors.hypernetwork.network import Hypernetwork
from factpatch.models.editors.hypernetwork.objective import run_episodes
from factpatch.models.editors.hypernetwork.signals import read_signals
from factpatch.models.editors.hypernetwork.updates import updates
from factpatch.models.lm.patch import Patch
from factpatch.models.lm.scoring import log_probabilities
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.edits import NO_GATES, EditSpec
from factpatch.models.specs.facts import Fact
from factpatch.models.specs.needs import HypernetworkNeed
from tests.library.helpers import FRANCE, tiny
from tests.tiny import KNOWN

FACTS = [
    Fact(prompt=f"The capital of {subject} is", target=city, neighbors=[f"The capital of {other} is"])
    for subject, other in zip(KNOWN, reversed(KNOWN), strict=True)
    for city in sorted(set(KNOWN.values()) - {KNOWN[subject]})
]


@pytest.fixture(scope="module")
def supplies():
    return tiny()


def need_of(supplies, method="mend", **fields):
    return HypernetworkNeed(method=method, dataset=supplies.add_facts(FACTS), **fields)


def spec_of(supplies, need, facts, checks=NO_GATES, **options):
    supplies.get(need)
    options["hypernetwork"] = supplies.id(need)
    return EditSpec(facts=facts, method=need.method, options=options, checks=checks)


def started(supplies, method, profile):
    revision = supplies.revision()
    network = Hypernetwork.fresh(
        revision, design_for(revision.lm, need_of(supplies, method, profile=profile)), 0
    )
    episodes = draw(revision.load(), FACTS[::9], 4, 0, 0)
    updates(revision.lm, network, [episode.fact for episode in episodes], observing=True)
    return revision.lm, network, episodes


def patch_of(changes):
    return sum((Patch({change.name: change.factors}) for change in changes), Patch())


@pytest.mark.parametrize("method", ["mend", "malmen"])
def test_training_lowers_the_validation_loss_and_the_edit_holds(supplies, method):
    need = need_of(supplies, method, steps=60)
    summary = supplies.get(need).summary
    first, *_, last = (point["loss"] + point["locality"] for point in summary["validation"])
    assert last < 0.6 * first
    assert summary["curve"][-1]["step"] == 60
    assert edit(supplies.revision(), spec_of(supplies, need, [FRANCE], strength=1))[0].counts.held == 1


@pytest.mark.parametrize(
    ("profile", "in_training", "in_edit", "warned"),
    [
        ("default", False, True, True),
        ("default", True, True, False),
        ("default", True, False, False),
        ("published", True, True, True),
    ],
)
def test_an_edit_warns_of_a_corpus_that_its_network_does_not_protect(
    supplies, profile, in_training, in_edit, warned
):
    corpus = supplies.add_text("The capital of Italy is Rome. You can visit the largest city in Japan. " * 40)
    need = need_of(supplies, steps=1, profile=profile, corpus=corpus if in_training else None)
    spec = spec_of(supplies, need, [FRANCE], corpus=corpus if in_edit else None)
    report, _ = edit(supplies.revision(), spec)
    assert any("corpus was not used" in warning for warning in report.warnings) == warned


@pytest.mark.parametrize("profile", ["default", "published"])
@pytest.mark.parametrize("method", ["mend", "malmen"])
def test_the_network_starts_as_the_identity_and_still_has_a_gradient(supplies, method, profile):
    lm, network, episodes = started(supplies, method, profile)
    last = len(network.design.matrices) - 1
    [signal] = read_signals(lm, [e.fact for e in episodes], network.design.matrices[last:], network.bases)
    predicted = network.predict(last, signal).new_gradients
    if profile == "published":
        assert torch.equal(predicted.sign(), (signal.gradients - signal.gradients.mean(0)).sign())
    else:
        step = signal.sizes[:, None] * signal.gradients @ network.bases[network.design.matrices[last].name].T
        torch.testing.assert_close(predicted, step, atol=1e-4, rtol=1e-3)
    for name in network.learning_rates():
        network.tensors[name].requires_grad_()
    run_episodes(lm, network, episodes)
    assert all(tensor.grad.any() for name, tensor in network.tensors.items() if name.endswith("second"))


def test_the_training_loss_is_that_of_the_patched_weights(supplies):
    lm, network, episodes = started(supplies, "mend", "default")
    expected = []
    for episode in episodes:
        lm.weights.set([])
        lm.weights.set([patch_of(updates(lm, network, [episode.fact]))])
        expected.append(-log_probabilities(lm, [episode.paraphrase])[0].mean().item())
    lm.weights.set([])
    with torch.no_grad():
        assert run_episodes(lm, network, episodes).edit == pytest.approx(sum(expected) / 4, rel=1e-3)


def test_a_normaliser_that_has_seen_one_token_stays_finite(supplies):
    revision = supplies.revision()
    network = Hypernetwork.fresh(revision, design_for(revision.lm, need_of(supplies)), 0)
    one, other = (route([fact], None, None) for fact in FACTS[:2])
    updates(revision.load(), network, one, observing=True)
    assert all(change.factors.b.abs().max() < 1e4 for change in updates(revision.lm, network, other))


def test_a_stored_network_of_the_first_design_edits_as_it_did(supplies, monkeypatch):
    monkeypatch.setattr(training, "design_for", first_design)
    trained = build(need_of(supplies, steps=60), supplies.revision())
    design = trained.summary["design"]
    design = {name: design[name] for name in design.keys() - {"sensitivity", "rounds", "drift_weight"}}
    supplies.artifacts["first"] = Artifact(trained.tensors, {**trained.summary, "design": design})
    spec = EditSpec(facts=[FRANCE], method="mend", options={"hypernetwork": "first"}, checks=NO_GATES)
    report, _ = edit(supplies.revision(), spec)
    assert (report.counts.held, report.options["mend"]["strength"]) == (1, 0.6)


def test_a_training_resumed_after_a_crash_ends_as_an_unbroken_one(supplies, monkeypatch):
    class Crashing:
        stored, saves = None, 0

        def load(self):
            return self.stored and Artifact.from_bytes(self.stored)

        def save(self, state):
            self.stored, self.saves = state.to_bytes(), self.saves + 1
            if self.saves == 3:
                raise InterruptedError

    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    need, checkpoints = need_of(supplies, steps=6), Crashing()
    with pytest.raises(InterruptedError):
        build(need, supplies.revision(), checkpoints=checkpoints)
    resumed = build(need, supplies.revision(), checkpoints=checkpoints)
    assert checkpoints.saves == 6
    assert all(
        torch.equal(tensor, resumed.tensors[name]) for name, tensor in supplies.get(need).tensors.items()
    )


def test_a_checkpoint_of_format_1_resumes_with_its_moments_and_its_step(supplies):
    """The moments are so large that the next step owes nothing to its gradient, which is clipped to 1."""
    need, revision = need_of(supplies, steps=4), supplies.revision()
    network = Hypernetwork.fresh(revision, first_design(revision.lm, need), 0)
    rates = network.learning_rates()
    stored = dict(network.tensors)
    for index, name in enumerate(sorted(rates)):
        stored[f"adam/mean{index}"] = torch.full_like(stored[name], 1e6 * (1 + index))
        stored[f"adam/square{index}"] = torch.full_like(stored[name], 1e12)
    checkpoint = Artifact(stored, {"steps": 3, "seconds": 1.0, "curve": [], "validation": []})
    resumed = build(
        need, revision, checkpoints=SimpleNamespace(load=lambda: checkpoint, save=lambda state: None)
    )
    warming, step = 0.4, 0.9 / (1 - 0.9**4) / (0.98 / (1 - 0.98**4)) ** 0.5
    for index, name in enumerate(sorted(rates)):
        torch.testing.assert_close(
            resumed.tensors[name], stored[name] - rates[name] * warming * step * (1 + index)
        )


def test_a_step_whose_gradient_is_not_finite_does_not_spoil_the_network(supplies, monkeypatch):
    def overflowing(lm, network, *rest):
        losses = run_episodes(lm, network, *rest)
        if torch.is_grad_enabled():
            network.tensors["0/scale0"].grad[0] = torch.inf
        return losses

    monkeypatch.setattr(training, "run_episodes", overflowing)
    trained = build(need_of(supplies, steps=2), supplies.revision())
    assert all(tensor.isfinite().all() for tensor in trained.tensors.values())


def test_training_ends_with_its_time_budget(supplies):
    assert supplies.get(need_of(supplies, minutes=1e-9)).summary["steps"] == 1


def test_an_unfit_hypernetwork_is_refused(supplies):
    trained = supplies.get(need_of(supplies, steps=6))
    other = tiny(taught=False)
    other.artifacts.update(foreign=trained, blank=Artifact(trained.tensors, {**trained.summary, "steps": 0}))
    for method, name, reason in [
        ("mend", "foreign", "trained for other weights"),
        ("mend", "blank", "untrained"),
        ("malmen", "foreign", "not a hypernetwork for malmen"),
        ("mend", "absent", "Nothing with the id"),
    ]:
        with pytest.raises(Refusal, match=reason):
            edit(other.revision(), EditSpec(facts=[FRANCE], method=method, options={"hypernetwork": name}))


def test_too_few_training_facts_are_refused(supplies):
    with pytest.raises(Refusal, match="There are 3 facts"):
        supplies.get(HypernetworkNeed(method="mend", dataset=supplies.add_facts(FACTS[:3])))


def test_33_facts_in_batches_of_32_are_all_written(supplies):
    facts = [FRANCE | {"prompt": "The" + " city" * n + " of France is"} for n in range(33)]
    spec = spec_of(supplies, need_of(supplies, "malmen", steps=6), facts, batch=32, profile="published")
    _, patch = edit(supplies.revision(), spec)
    assert {len(change.a) for change in patch.low_rank.values()} == {33, 2 * 33}


def test_twenty_mend_edits_in_turn_each_keep_the_earlier_patches_and_the_gates_stop_a_collapse(supplies):
    need, revision, rejected = need_of(supplies, steps=60), supplies.revision(), 0
    checks = {"perplexity": None, "base_perplexity": None}
    for turn in range(20):
        subject = list(KNOWN)[turn % 10]
        fact = {
            "prompt": f"The {'capital' if turn < 10 else 'city'} of {subject} is",
            "target": FACTS[turn].target,
        }
        report, patch = edit(revision, spec_of(supplies, need, [fact], checks))
        rejected += patch is None
        if patch is not None:
            assert len(report.lost) <= 0.1 * len(revision.facts)
            revision = supplies.after(revision, report, patch)
    assert 0 < rejected == 20 - len(revision.patches) < 17
