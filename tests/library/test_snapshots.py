import random

import pytest
import torch

from factpatch.models.history import merged, snapshot
from factpatch.models.lm.patch import LowRank, Patch, Sites
from tests.library import helpers


def history(lm, count):
    rng, generator = random.Random(0), torch.Generator().manual_seed(0)

    def noise(*shape):
        return torch.randn(*shape, generator=generator) / 10

    patches = []
    for number in range(count):
        layers, rows = rng.sample(range(3), 2), [rng.sample("abcdefgh", rng.choice([1, 2])) for _ in range(2)]
        names = [lm.name(layer, lm.architecture.down) for layer in layers]
        low_rank = {name: LowRank(noise(lm.width, 2), noise(2, lm.key_width)) for name in names}
        dense = {names[0]: noise(*lm.parameters[names[0]].shape)} if number % 7 == 0 else {}
        sites = Sites(rows, {layer: noise(2, lm.key_width) for layer in layers}, noise(2, lm.width))
        patches.append(Patch(low_rank, dense, (sites,)))
    return patches


def last_written(patches):
    return {
        (fact, layer): (keys[row].tolist(), sites.values[row].tolist())
        for patch in patches
        for sites in patch.sites
        for layer, keys in sites.keys.items()
        for row, facts in enumerate(sites.facts)
        for fact in facts
    }


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_snapshot_gives_the_patches_weights_bit_for_bit_in_any_dtype(dtype):
    maker, lm = helpers.tiny(taught=False), helpers.tiny(dtype=dtype, taught=False).lm
    patches = history(lm, 30)
    first = [Patch.from_bytes(part.to_bytes()) for part in snapshot(maker.revision(patches[:10]))]
    second = snapshot(maker.revision([*first, *patches[10:25]]))
    lm.weights.set(patches)
    summed = helpers.snapshot(lm)
    lm.weights.set([*second, *patches[25:]])
    assert helpers.same_weights(lm, summed)
    assert last_written(second) == last_written(patches[:25])
    assert sum(len(sites.facts) for sites in second.sites.sites) <= 3 * 8


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_merged_patches_have_their_weights_and_no_more_than_full_rank(architecture):
    lm = helpers.tiny(architecture, taught=False).lm
    patches = history(lm, 80)
    lm.weights.set(patches)
    summed = lm.weights.changes()
    lm.weights.set([one := merged(patches)])
    torch.testing.assert_close(lm.weights.changes(), summed)
    assert {len(a) for _, a in one.low_rank.values()} == {lm.width}
