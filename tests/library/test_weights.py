import pytest
import torch

from factpatch.models.artifact import Artifact
from factpatch.models.lm.patch import LowRank, Patch
from factpatch.models.specs.base import Refusal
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
