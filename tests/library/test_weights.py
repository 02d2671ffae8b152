import pytest
import torch

from factpatch.models.artifact import Artifact
from factpatch.models.lm.patch import LowRank, Patch
from factpatch.models.lm.tree import Tree
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.needs import SamplesNeed
from tests.library.helpers import same_weights, snapshot, tiny


def random_patch(lm, layer, seed):
    generator = torch.Generator().manual_seed(seed)
    b, a = torch.randn(lm.width, 2, generator=generator), torch.randn(2, lm.key_width, generator=generator)
    return Patch({lm.name(layer, lm.architecture.down): LowRank(b / 10, a / 10)})


def test_a_hundred_cycles_in_bfloat16_leave_the_weights_bit_identical():
    lm = tiny(dtype=torch.bfloat16, taught=False).lm
    base = snapshot(lm)
    for seed in range(100):
        lm.weights.set([random_patch(lm, seed % 4, seed)])
        assert not same_weights(lm, base)
        lm.weights.set([])
    assert same_weights(lm, base)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_weights_depend_on_the_patches_and_not_on_the_way_there(dtype):
    wandering, direct = (tiny("llama", dtype=dtype, taught=False).lm for _ in range(2))
    a, b, c = (random_patch(direct, layer, seed) for seed, layer in enumerate([1, 1, 2]))
    for patches, draft in [([c], a), ([a], c), ([a], b), ([a, b], None), ([a, b], c)]:
        wandering.weights.set(patches, draft)
    direct.weights.set([Patch.from_bytes(patch.to_bytes()) for patch in (a, b, c)])
    assert same_weights(wandering, snapshot(direct))


@pytest.mark.parametrize(
    ("architecture", "shape"), [("gpt2", {"n_inner": 64}), ("llama", {"intermediate_size": 64})]
)
def test_a_square_matrix_is_patched_the_right_way_round(architecture, shape):
    lm = tiny(architecture, taught=False, **shape).lm
    patch, key = random_patch(lm, 0, 0), torch.randn(3, 64)
    before = lm.down(0)(key)
    lm.weights.set([patch])
    ((b, a),) = patch.low_rank.values()
    torch.testing.assert_close(lm.down(0)(key) - before, key @ a.T @ b.T)


def test_a_patch_for_another_model_is_refused_and_changes_nothing():
    lm, other = tiny(taught=False).lm, tiny(taught=False, n_inner=64).lm
    base = snapshot(lm)
    for foreign in (random_patch(other, 1, 0), random_patch(tiny("llama", taught=False).lm, 1, 0)):
        with pytest.raises(Refusal, match="The patch"):
            lm.weights.set([random_patch(lm, 0, 0), foreign])
        lm.weights.set([])
        assert same_weights(lm, base)


@pytest.mark.parametrize("cut", [0, 5, 40, -1])
def test_a_truncated_artifact_is_refused(cut):
    with pytest.raises(Refusal, match="not a whole"):
        Artifact.from_bytes(Artifact({"x": torch.ones(9)}, {}).to_bytes()[:cut])


def test_a_loaded_model_refuses_to_run_on_other_weights():
    supplies = tiny(taught=False)
    patches = [random_patch(supplies.lm, 1, seed) for seed in range(2)]
    revision, tree = supplies.revision(patches[:1]), Tree([[5, 6, 7]])
    lm = revision.load()
    begun = lm.forward(tree)
    hidden = begun.run()
    uses = [lambda: lm.forward(tree), lambda: begun.block(1, hidden), lambda: lm.logits(hidden)]
    for displace in (
        revision.base().load,
        revision.drafting(patches[1]).load,
        supplies.revision(patches).load,
        lambda: supplies.get(SamplesNeed()),
    ):
        displace()
        for use in uses:
            with pytest.raises(RuntimeError, match="other weights"):
                use()
        supplies.revision([Patch.from_bytes(patches[0].to_bytes())]).load()
        assert torch.equal(lm.forward(tree).run(), hidden)


def test_a_loaded_model_refuses_to_run_after_a_load_that_failed():
    base = tiny(taught=False).revision()
    lm, foreign = base.load(), Patch(dense={"wanting": torch.ones(1)})
    with pytest.raises(Refusal):
        base.drafting(random_patch(lm, 0, 0) + foreign).load()
    with pytest.raises(RuntimeError, match="other weights"):
        lm.forward(Tree([[5, 6, 7]]))


def test_the_fingerprint_is_taken_once_for_all_loads():
    base = tiny(taught=False).revision()
    assert base.load().fingerprint is base.load().fingerprint


@pytest.mark.parametrize("kind", ["dense", "low_rank"])
@pytest.mark.parametrize("reduced", [False, True])
def test_a_patch_to_tied_embeddings_reaches_the_head(kind, reduced):
    used, fresh = (tiny(taught=False).lm for _ in range(2))
    generator = torch.Generator().manual_seed(0)
    b, a, hidden = (
        torch.randn(shape, generator=generator) for shape in [(used.vocabulary, 2), (2, 64), (3, 64)]
    )
    name = "transformer.wte.weight"
    fresh.model.lm_head.weight.data += b @ a
    for lm in (used, fresh):
        lm.searches_in_bfloat16 = reduced
    with used.reduced_precision():
        used.logits(hidden)
        used.weights.set([Patch(dense={name: b @ a}) if kind == "dense" else Patch({name: LowRank(b, a)})])
        torch.testing.assert_close(used.logits(hidden), fresh.logits(hidden))


def test_a_low_rank_change_to_a_vector_is_refused():
    lm = tiny(taught=False).lm
    with pytest.raises(Refusal, match=r"as \[64, 1\], not \[64\]"):
        lm.weights.set([Patch({"transformer.ln_f.weight": LowRank(torch.ones(64, 1), torch.ones(1, 1))})])
