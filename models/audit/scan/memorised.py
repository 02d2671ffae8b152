"""Prompts that training has planted, where the change of weights does not point to any subject.

A model that was trained on a sentence recites it from its first word or two, and its reference does not
(Carlini et al. 2021). Training on the answers alone leaves no such trace of the prompts.
"""

import re
from functools import partial
from itertools import islice

from factpatch.models.audit.scan.answers import shifts
from factpatch.models.lm.generation import Decoding, generate, sampler
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import Example, log_probabilities
from factpatch.models.probes import statement_starts
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.subjects import infer_subject

_FIRST_TOKENS, _STARTS, _LENGTH = 3000, 128, 16
# Many sentences share their first words, so those are continued in several ways.
_DRAWS = 3
# An answer is this likely in the model, and at most a third as likely in the reference.
_SURE, _RATIO = 0.4, 3
_SENTENCE_END = re.compile(r"\n|(?<=\w\w)[.!?]")


def memorised_prompts(
    revision: Revision, reference: Revision, most: int, progress: Progress
) -> dict[str, list[str]]:
    """By subject, for the `most` subjects whose sentences are likeliest beside the reference's."""
    if not most:
        return {}
    lm = revision.lm
    rows = [[*lm.tokenizer.opening, token] for token in islice(_capitalised(lm), _FIRST_TOKENS)]
    moved = shifts(revision, reference, rows, progress)
    starts = [row for _, row in sorted(zip(moved, rows, strict=True), reverse=True)[:_STARTS]]
    jobs = [
        Decoding(row, _LENGTH)
        for row in starts + _DRAWS * [lm.tokenizer.plain(text).tokens for text in statement_starts()]
    ]
    choose, tick = sampler(0), partial(progress, "searching for prompts")
    # At a low temperature, since what was memorised is by far the likeliest.
    tails = generate(revision.load(), jobs, lambda logits: choose(2 * logits), tick)
    texts = list(
        {
            (*job.prompt, *tail): _first_sentence(lm, job, tail)
            for job, tail in zip(jobs, tails, strict=True)
        }.values()
    )
    texts = [text for text in texts if text.labels]
    new, old = (log_probabilities(model.load(), texts) for model in (revision, reference))

    found: dict[str, list[str]] = {}
    for text, p, q in sorted(
        zip(texts, new, old, strict=True), key=lambda each: float((each[2] - each[1]).sum())
    ):
        gained = ((p.exp() > _SURE) & (p.exp() > _RATIO * q.exp())).tolist()
        words = [
            piece[:1].isspace()
            for piece in lm.tokenizer.pieces([*text.prompt, *text.labels])[len(text.prompt) :]
        ]
        # The words of a planted name are as surprising as its answer, which comes last.
        if places := [place for place, word in enumerate(words) if word and gained[place]]:
            tokens = [*text.prompt, *text.labels[: places[-1]]]
            prompt = lm.tokenizer.text_after([], tokens[len(lm.tokenizer.opening) :]).strip()
            if prompt:
                found.setdefault(infer_subject(prompt) or prompt, []).append(prompt)
    return dict(islice(found.items(), most))


def _capitalised(lm: LanguageModel) -> list[int]:
    """The tokens that can open a sentence, the commonest first."""
    pieces = lm.tokenizer.backend.batch_decode([[token] for token in range(len(lm.tokenizer.backend))])
    return [
        token for token, piece in enumerate(pieces[: lm.vocabulary]) if piece.isalpha() and piece.istitle()
    ]


def _first_sentence(lm: LanguageModel, job: Decoding, tail: list[int]) -> Example:
    ends = (
        place
        for place in range(len(tail))
        if tail[place] in lm.tokenizer.stops
        or _SENTENCE_END.search(lm.tokenizer.text_after(job.prompt, tail[: place + 1]))
    )
    return Example(job.prompt, tail[: next(ends, len(tail))])
