import platform

import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from factpatch.models.lm import decoders, generation
from factpatch.models.lm.devices import in_batches
from factpatch.models.lm.generation import Decoding, generate, sampler
from factpatch.models.lm.packed import attention
from factpatch.models.lm.scoring import perplexity
from factpatch.models.lm.tree import Tree
from factpatch.models.serving.completion import complete
from factpatch.models.specs.base import Refusal
from tests.library.helpers import tiny
from tests.tiny import FIRST_FAMILIES

TEXTS = ["The capital of France is", "The capital of Spain is not what you would think it is, really", "Hi"]
VARIANTS = [(name, {}) for name in FIRST_FAMILIES]
VARIANTS += [("opt", {"do_layer_norm_before": False, "word_embed_proj_dim": 32}), ("gpt2", {"n_inner": 64})]


def random_model(architecture, **shape):
    """With weights large enough for every part of attention to show in the logits."""
    lm = tiny(architecture, taught=False, initializer_range=0.15, **shape).lm
    return lm, [lm.tokenizer.plain(text).tokens for text in TEXTS]


@pytest.mark.parametrize("setting", [{}, {"_FUSED_FROM": 0}, {"_MOST_SCORES": 400}], ids=str)
@pytest.mark.parametrize(("architecture", "shape"), VARIANTS)
def test_packed_rows_give_the_logits_of_transformers(architecture, shape, setting, monkeypatch):
    for name, value in setting.items():
        monkeypatch.setattr(attention, name, value)
    lm, rows = random_model(architecture, **shape)
    tree = Tree(rows)
    forward = lm.forward(tree)
    logits = lm.logits(forward.run())
    assert len(logits) < sum(map(len, rows))
    for row, path in zip(rows, tree.paths, strict=True):
        expected = lm.model(torch.tensor([row])).logits[0]
        torch.testing.assert_close(logits[forward.at(path)], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("architecture", FIRST_FAMILIES)
def test_greedy_decoding_is_that_of_transformers_whatever_the_guess(architecture):
    lm, rows = random_model(architecture)
    limits = [12, 5, 30]
    expected = [
        lm.model.generate(torch.tensor([row]), max_new_tokens=limit, do_sample=False)[0, len(row) :].tolist()
        for row, limit in zip(rows, limits, strict=True)
    ]
    for guesses in ([(), (), ()], expected, [[*tokens[:3], 7, 7] for tokens in expected]):
        assert generate(lm, list(map(Decoding, rows, limits, guesses))) == expected


def test_perplexity_is_that_of_transformers():
    lm, (_, row, _) = random_model("llama")
    loss = lm.model(torch.tensor([row]), labels=torch.tensor([row])).loss
    assert perplexity(lm, [row]) == pytest.approx(loss.exp().item(), rel=1e-4)


def test_the_sampler_draws_in_proportion():
    drawn = sampler(0)(torch.tensor([0.7, 0.0, 0.2, 0.1]).log().expand(4000, 4))
    assert (drawn.bincount() / 4000).tolist() == pytest.approx([0.7, 0, 0.2, 0.1], abs=0.025)


def test_a_completion_ends_at_a_stop_string_or_with_the_context():
    lm = tiny().lm
    (stopped,) = complete(lm, [], ["The capital of France is"], max_tokens=9, stop=["."])
    assert (stopped.text, stopped.finish_reason, stopped.completion_tokens) == (" Paris", "stop", 2)
    cramped, short = complete(lm, [], [" of" * 254, "The"], max_tokens=9)
    assert (cramped.completion_tokens, cramped.finish_reason, short.completion_tokens) == (3, "length", 9)
    with pytest.raises(Refusal, match=r"257 tokens.* 256 at most"):
        complete(lm, [], [" of" * 257], max_tokens=1)


def exhaust_cuda():
    raise torch.OutOfMemoryError


@pytest.mark.parametrize("exhaust", [exhaust_cuda, lambda: torch.empty(2**60), lambda: bytes(2**60)])
@given(st.lists(st.integers(1, 9), max_size=30), st.integers(9, 40))
def test_batches_halve_until_they_fit_and_keep_the_order(exhaust, sizes, memory):
    def work(batch):
        if sum(batch) > memory:
            exhaust()
        return [-size for size in batch]

    assert in_batches(sizes, work, size=int, budget=1000) == [-size for size in sizes]


def test_an_item_that_cannot_fit_alone_is_an_error():
    def work(batch):
        raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError):
        in_batches([1, 2, 3], work, size=int, budget=10)


@given(st.lists(st.integers(1, 60) | st.just(900), max_size=200))
def test_a_batch_padded_to_its_longest_row_stays_within_twice_the_budget(sizes):
    def work(batch):
        assert len(batch) * max(batch) <= 2000
        return batch

    assert in_batches(sizes, work, size=int, budget=1000) == sizes


def test_rows_of_like_length_fill_the_budget():
    counts = in_batches([8, 10, 12] * 100, lambda batch: [len(batch)] * len(batch), size=int, budget=3000)
    assert set(counts) == {300}


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's heap is trimmed")
def test_a_long_run_of_batches_gives_back_the_gaps_that_it_leaves_in_the_heap():
    kept = []

    def work(batch):
        if not kept:
            # 200 MB, in blocks too small to be mapped apart. Those that stay keep the heap from shrinking.
            blocks = [b"x" * 50_000 for _ in range(4000)]
            kept.extend(blocks[::-100])
        return [psutil.Process().memory_info().rss]

    first, *_, last = in_batches([1] * 8, work, size=int, budget=1)
    assert first - last > 150e6


def cache_sizes(lm, jobs, monkeypatch):
    """The rows and the bytes of each batch's cache."""
    sizes, cache = [], decoders._Cache

    def measured(layers):
        sizes.append((len(layers[0][0]), sum(k.nbytes + v.nbytes for k, v in layers.values())))
        return cache(layers)

    monkeypatch.setattr(decoders, "_Cache", measured)
    generate(lm, jobs)
    return sizes


def test_short_prompts_are_not_decoded_beside_a_long_one(monkeypatch):
    lm, (short, *_) = random_model("llama")
    sizes = cache_sizes(lm, [Decoding(short * 40, 2), *[Decoding(short, 2)] * 100], monkeypatch)
    assert [rows for rows, _ in sizes] == [100, 1]


@pytest.mark.parametrize("architecture", FIRST_FAMILIES)
def test_the_cache_has_room_for_all_tokens_to_come_within_its_memory(architecture, monkeypatch):
    monkeypatch.setattr(generation, "batch_bytes", lambda device: 2**20)
    lm, (short, *_) = random_model(architecture)
    jobs = [Decoding(short, 200, until=lambda tokens: len(tokens) > 1)] * 30
    assert 2**20 < max(size for _, size in cache_sizes(lm, jobs, monkeypatch)) <= 2**21
