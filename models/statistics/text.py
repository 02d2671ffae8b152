"""Ordinary text for a model: its own samples, or the user's corpus."""

import random
from collections.abc import Sequence
from itertools import accumulate, cycle, islice

import torch

from factpatch.models.artifact import Artifact
from factpatch.models.lm.forms import prompt_for_text
from factpatch.models.lm.generation import Decoding, generate, sampler
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import windows
from factpatch.models.probes import lines, probes
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.needs import SamplesNeed

_LENGTH = 48
_CORPUS_TOKENS_PER_DIMENSION = 30
_LENGTHS = (1024, 256, 512, 128)
_REPEATED = 6
_ODD, _GARBLED = 6, 0.25
TOKENS_PER_DIMENSION = 4


def build_samples(need: SamplesNeed, revision: Revision, progress: Progress) -> Artifact:
    """Many short texts, since a wide batch is what makes sampling cheap."""
    lm = revision.load()
    if need.form == "chat":
        prompts = [lm.tokenizer.question(request).tokens for request in lines("requests")]
    else:
        count = max(32, TOKENS_PER_DIMENSION * lm.key_width // _LENGTH)
        openings = random.Random(0).sample(lines("openings"), len(lines("openings")))
        prompts = [lm.tokenizer.plain(opening).tokens for opening in islice(cycle(openings), count)]
    prompts = [prompt[: lm.context - 1] for prompt in prompts]
    jobs = [Decoding(prompt, min(_LENGTH, lm.context - len(prompt))) for prompt in prompts]
    with lm.reduced_precision():
        tails = generate(lm, jobs, sampler(0), lambda done, total: progress("sampling text", done, total))
    rows = [prompt + tail for prompt, tail in zip(prompts, tails, strict=True)]
    tensors = {
        "tokens": torch.tensor([token for row in rows for token in row], dtype=torch.int32, device="cpu"),
        "lengths": torch.tensor([len(row) for row in rows], device="cpu"),
    }
    return Artifact(tensors, {"texts": len(rows), "tokens": len(tensors["tokens"])})


def ordinary_text(revision: Revision, corpus: str | None, *, chat: bool = False) -> list[list[int]]:
    """Rows of tokens. With `chat`, the model's own answers to everyday requests."""
    if corpus is not None:
        return windows(revision.lm, revision.supplies.text(corpus), 128)
    samples = revision.supplies.get(SamplesNeed(form="chat" if chat else "plain")).tensors
    return [row.tolist() for row in samples["tokens"].split(samples["lengths"].tolist())]


def ordinary_rows(revision: Revision, corpus: str | None, *, long: bool = True) -> list[list[int]]:
    """The user's corpus or, with none, the model's own text and answers and some prompts about names."""
    lm, rows = revision.lm, ordinary_text(revision, corpus)
    if corpus is not None:
        return joined(lm, _spread(rows, lm.key_width))
    answers = ordinary_text(revision, None, chat=True) if lm.tokenizer.has_chat else []
    return (joined(lm, rows) if long else rows) + answers + fact_prompts(lm)


def joined(lm: LanguageModel, rows: Sequence[list[int]], sizes: Sequence[int] = _LENGTHS) -> list[list[int]]:
    """The texts run together into long rows, in which phrases come back as they do in a document.

    Short texts alone leave late positions unprotected: in GPT-2, edits then do seven times the harm there.
    """
    rng, opening = random.Random(0), len(lm.tokenizer.opening)
    lengths = cycle(min(length, lm.context) for length in sizes)
    long, length = [list(rows[0])], next(lengths)
    for row in rows[1:]:
        if len(long[-1]) + len(row) > length:
            long.append(list(row))
            length = next(lengths)
            continue
        start = rng.randrange(opening, len(long[-1]))
        long[-1] += row[opening:] + long[-1][start : start + _REPEATED]
        del long[-1][length:]
    return long


def garbled(lm: LanguageModel, row: list[int], tokens: Sequence[int], rng: random.Random) -> list[int]:
    """With a few odd tokens that keep coming back, some of them from `tokens`.

    Real documents have quirks that a model copies as it reads, and its own samples have none.
    """
    odd = rng.choices(range(len(lm.tokenizer.backend)), k=_ODD) + rng.choices(tokens, k=_ODD)
    return [row[0], *(rng.choice(odd) if rng.random() < _GARBLED else token for token in row[1:])]


def fact_prompts(lm: LanguageModel) -> list[list[int]]:
    """Sampled text holds few names, and names are what an edit at a name is likeliest to disturb."""
    rng = random.Random(0)
    rows = []
    for probe in probes("background"):
        prompt = probe.prompts(rng, questions=lm.tokenizer.has_chat and rng.random() < 0.5)[0]
        rows.append(prompt_for_text(lm, prompt).tokens)
        rows.append(lm.tokenizer.plain(f"{rng.choice(lines('lead-ins'))} {probe.subject}").tokens)
        rows.append(lm.tokenizer.plain(probe.subject).tokens)
    return [row[: lm.context] for row in rows]


def _spread(rows: list[list[int]], key_width: int) -> list[list[int]]:
    """As much of a corpus as is of use, from all over it."""
    tokens = sum(len(row) - 1 for row in rows)
    if tokens < key_width:
        raise Refusal(
            "corpus-too-small",
            f"The corpus has {tokens} tokens. This model's statistics need {key_width}, and are best "
            f"from {10 * key_width} on. Give more text, or no corpus, and the model will sample its own.",
            field="options.corpus",
        )
    shuffled = random.Random(0).sample(rows, len(rows))
    wanted = _CORPUS_TOKENS_PER_DIMENSION * key_width
    return [
        row for row, total in zip(shuffled, accumulate(map(len, shuffled)), strict=True) if total <= wanted
    ]
