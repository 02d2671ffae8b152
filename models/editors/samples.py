"""Ordinary text for a model: its own samples, or the user's corpus."""

import random
from itertools import cycle, islice

import torch

from factpatch.models.artifact import Artifact
from factpatch.models.lm.generation import Job, generate, sampler
from factpatch.models.lm.scoring import windows
from factpatch.models.probes import lines
from factpatch.models.specs.needs import SamplesNeed
from factpatch.models.supplies import Progress, Revision

_LENGTH = 48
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
    jobs = [Job(prompt, min(_LENGTH, lm.context - len(prompt))) for prompt in prompts]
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
