import pytest
import torch

from benchmarks.plain import PlainObjective
from factpatch.models.editing.routing import route
from factpatch.models.editors.locate_edit.reader import Reader
from factpatch.models.editors.locate_edit.subjects import gather_subjects
from factpatch.models.editors.search.target import Objective, SearchSettings, search
from factpatch.models.lm.patch import Patch
from factpatch.models.progress import silent
from factpatch.models.specs.facts import Fact
from tests.library.helpers import FRANCE, SPAIN, TOWER, tiny
from tests.tiny import FIRST_FAMILIES

SETTINGS = SearchSettings(steps=8, clamp=2, weight_decay=0.5, stop_loss=0.5, kl_weight=0.5)
FACTS = [FRANCE, TOWER | {"target": "New York City"}, SPAIN | {"prompt": "Spain has its capital in"}]


def subjects_of(lm):
    return gather_subjects(lm, route([Fact(**fact) for fact in FACTS], None, None), 3, 0)


def assert_plain_loss_and_gradient(lm, layer):
    goals = [subject.goal for subject in subjects_of(lm)]
    fast = Objective(lm, goals, layer, SETTINGS)
    fast(torch.zeros(len(goals), lm.width))
    noise = torch.randn(len(goals), lm.width, generator=torch.Generator().manual_seed(0))
    deltas = (noise * fast.norms[:, None] / lm.width**0.5).requires_grad_()
    # Dropping a goal must not disturb the others.
    fast.advance(set(range(1, len(goals))))
    _, losses = fast(deltas)
    (gradients,) = torch.autograd.grad(losses.sum(), deltas)
    for index in range(1, len(goals)):
        plain = PlainObjective(lm, goals[index], layer, SETTINGS)
        plain(torch.zeros(lm.width))
        loss = plain(deltas[index])
        gradient = torch.autograd.grad(loss, deltas)[0][index]
        assert losses[index].item() == pytest.approx(loss.item(), rel=1e-4)
        assert (gradients[index] - gradient).norm() < 1e-3 * gradient.norm()


@pytest.mark.parametrize("architecture", [*FIRST_FAMILIES, "lfm2"])
def test_the_fast_search_has_the_plain_loss_and_gradient(architecture):
    assert_plain_loss_and_gradient(tiny(architecture, taught=False, initializer_range=0.1).lm, 1)


@pytest.mark.gpt2
def test_the_fast_search_has_the_plain_loss_and_gradient_on_gpt2(gpt2):
    assert_plain_loss_and_gradient(gpt2.revision().load(), 5)


def test_facts_in_one_batch_get_the_keys_and_deltas_that_they_get_alone():
    lm = tiny().lm
    lm.searches_in_bfloat16 = False
    subjects = subjects_of(lm)
    keys = Reader(lm, subjects).read([0], 1)[0][0]
    deltas = search(lm, [subject.goal for subject in subjects], 1, SETTINGS, silent)
    for subject, key, delta in zip(subjects, keys, deltas, strict=True):
        torch.testing.assert_close(Reader(lm, [subject]).read([0], 1)[0][0][0], key)
        (alone,) = search(lm, [subject.goal], 1, SETTINGS, silent)
        assert (alone - delta).norm() < 0.02 * delta.norm()


def test_a_search_in_bfloat16_reaches_the_loss_of_one_in_float32():
    lm = tiny().lm
    goals = [subject.goal for subject in subjects_of(lm)]
    exact = Objective(lm, goals, 1, SETTINGS)
    start, _ = exact(torch.zeros(len(goals), lm.width))
    found = []
    for lm.searches_in_bfloat16 in (False, True):
        found.append(torch.cat(search(lm, goals, 1, SETTINGS, silent)))
    assert not torch.equal(*found)
    assert exact(found[1])[0].sum() < min(exact(found[0])[0].sum() + 0.3, start.sum() - 3)


def test_delta_stays_within_the_clamp():
    lm = tiny().lm
    goals = [subject.goal for subject in subjects_of(lm)]
    deltas = torch.cat(
        search(lm, goals, 1, SETTINGS.model_copy(update={"clamp": 0.1, "stop_loss": 0}), silent)
    )
    shares = deltas.norm(dim=1) / Objective(lm, goals, 1, SETTINGS).norms
    assert shares.max().item() == pytest.approx(0.1, rel=0.02)


def test_a_reader_that_goes_on_from_a_layer_reads_what_a_new_one_does():
    lm = tiny().lm
    subjects, name = subjects_of(lm), lm.name(1, lm.architecture.down)
    reader = Reader(lm, subjects)
    _, before = reader.read([1], 3)
    lm.weights.set([Patch(dense={name: lm.parameters[name].flip(0)})])
    resumed = reader.read([2], 3)
    torch.testing.assert_close(resumed, Reader(lm, subjects).read([2], 3))
    assert not torch.allclose(resumed[1], before)


@pytest.mark.parametrize("cut", [{"rough_steps": 4}, {"horizon": 1}])
def test_a_goal_that_is_met_in_part_is_computed_whole_before_it_leaves(cut):
    lm = tiny().lm
    goals = [subjects_of(lm)[1].goal]
    zero = torch.zeros(1, lm.width)
    whole = Objective(lm, goals, 1, SETTINGS)(zero)[0].item()
    partial = Objective(lm, goals, 1, SETTINGS.model_copy(update=cut))
    assert partial(zero)[0].item() != pytest.approx(whole, rel=1e-4)
    assert partial.advance(set()) == {0}
    assert partial(zero)[0].item() == pytest.approx(whole, rel=1e-4)
    assert partial.advance(set()) == set()
