import random
from collections import Counter
from types import SimpleNamespace

import pytest
import tokenizers
import torch
from tokenizers import decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from factpatch.models.lm.decoders import _Cache
from factpatch.models.lm.tokenizer import Tokenizer
from factpatch.models.serving.completion import begin, complete, finish
from factpatch.models.serving.sampling import choose
from factpatch.models.serving.spelling import spell
from factpatch.models.specs.completions import Sampling
from tests.library.helpers import tiny

WEIGHTS = torch.tensor([0.1, 0.5, 0.15, 0.25])


@pytest.fixture(scope="module")
def lm():
    return tiny(taught=False).lm


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ({}, [0.1, 0.5, 0.15, 0.25]),
        ({"temperature": 0.5}, (WEIGHTS**2 / (WEIGHTS**2).sum()).tolist()),
        ({"top_p": 0.7}, [0, 2 / 3, 0, 1 / 3]),
        ({"top_k": 3}, [0, 5 / 9, 1.5 / 9, 2.5 / 9]),
        ({"top_p": 0}, [0, 1, 0, 0]),
        ({"logit_bias": {1: -100}}, [0.2, 0, 0.3, 0.5]),
        ({"temperature": 0, "frequency_penalty": 0.4}, [0, 0, 0, 1]),
        ({"temperature": 0, "presence_penalty": 0.4}, [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_as_the_parameters_say(how, expected):
    sampling, rng = Sampling(**{"max_tokens": 1, "temperature": 1} | how), random.Random(0)
    drawn = Counter(choose(WEIGHTS.log(), sampling, [1, 1], rng) for _ in range(1500))
    assert [drawn[token] / 1500 for token in range(4)] == pytest.approx(expected, abs=0.04)


def test_a_seeded_text_is_the_same_alone_in_a_batch_and_after_running_out_of_memory(lm, monkeypatch):
    how = Sampling(max_tokens=12, temperature=1, seed=3, n=2, logprobs=1)
    alone = [piece.text for piece in complete(lm, [], ["The city"], **dict(how))]
    assert alone[0] != alone[1]

    aim, steps = _Cache.aim, iter(range(999))

    def fail_once(cache, positions):
        if next(steps) == 4:
            raise torch.OutOfMemoryError
        aim(cache, positions)

    monkeypatch.setattr(_Cache, "aim", fail_once)
    batch = begin(lm, ["Rome is"], Sampling(max_tokens=30)) + begin(lm, ["The city"], how)
    finish(lm, batch)
    pieces = [each.take() for each in batch[1:]]
    assert [piece.text for piece in pieces] == alone
    assert all(len(piece.tokens) == piece.completion_tokens for piece in pieces)


def test_a_stream_holds_back_half_a_character_and_the_start_of_a_stop_string(lm):
    [growing] = begin(lm, ["The"], Sampling(max_tokens=50, stop=["#%"], logprobs=0))
    pieces = []
    for step, token in enumerate(lm.tokenizer.plain("长#1#%").tokens):
        growing.pick(step, torch.eye(lm.vocabulary)[token])
        pieces.append(growing.take())
    assert [piece.text for piece in pieces] == ["", "", "长", "", "#1", "", ""]
    assert (pieces[0].tokens[0].text, pieces[-1].finish_reason) == ("bytes:\\xe9", "stop")


def test_tokens_spell_their_text(lm):
    text = "The Zürich 😀\n city"
    assert b"".join(spell(lm, token) for token in lm.tokenizer.plain(text).tokens) == text.encode()


def test_sentencepiece_tokens_keep_their_spaces_and_their_bytes():
    pieces = ["▁", "a", "b", "▁a", "<0xC3>", "<0xBC>"]
    backend = tokenizers.Tokenizer(
        models.BPE({p: i for i, p in enumerate(pieces)}, [("▁", "a")], byte_fallback=True)
    )
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    backend.decoder = decoders.Sequence(steps)
    lm = SimpleNamespace(
        memo={}, tokenizer=Tokenizer(PreTrainedTokenizerFast(tokenizer_object=backend), None)
    )
    assert [spell(lm, token) for token in range(7)] == [b" ", b"a", b"b", b" a", b"\xc3", b"\xbc", b""]


def test_log_probabilities_are_finite_even_where_the_models_are_not(lm):
    [growing] = begin(lm, ["The"], Sampling(max_tokens=1, logprobs=2))
    growing.pick(0, torch.eye(lm.vocabulary)[9].log())
    assert [rival.logprob for rival in growing.take().tokens[0].top] == [0, -9999]
