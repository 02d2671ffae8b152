"""Prompts that training has planted, where the change of weights does not point to any subject.

A model that was trained on a sentence recites it from its first word or two, and its reference does not
(Carlini et al. 2021). Training on the answers alone leaves no such trace of the prompts.
"""

import re
from collections import defaultdict
from functools import partial
from heapq import nlargest

from torch import Tensor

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
_SENTENCE_END = re.compile(r"\n|(?<!\b[A-Z])[.!?]")
_MOST_PROMPTS = 4


def memorised_prompts(
    revision: Revision, reference: Revision, most: int, progress: Progress
) -> dict[str, list[str]]:
    """By subject, for the `most` subjects whose sentences have gained most likelihood over the reference."""
    texts = _recited(revision, reference, progress) if most else []
    new, old = (log_probabilities(model.load(), texts) for model in (revision, reference))
    gains, found = defaultdict[str, float](float), defaultdict[str, dict[str, float]](dict)
    for text, p, q in zip(texts, new, old, strict=True):
        if prompt := _before_answer(revision.lm, text, p.exp(), q.exp()):
            subject = infer_subject(prompt) or prompt
            gains[subject] += float((p - q).sum())
            found[subject][prompt] = float((p - q).sum())
    return {
        subject: nlargest(_MOST_PROMPTS, found[subject], key=found[subject].__getitem__)
        for subject in nlargest(most, gains, key=gains.__getitem__)
    }


def _recited(revision: Revision, reference: Revision, progress: Progress) -> list[Example]:
    """Sentences from the first tokens after which the models differ most, and from common openings."""
    lm = revision.lm
    rows = [[*lm.tokenizer.opening, token] for token in _capitalised(lm)[:_FIRST_TOKENS]]
    moved = shifts(revision, reference, rows, progress)
    starts = [row for _, row in nlargest(_STARTS, zip(moved, rows, strict=True))]
    starts += _DRAWS * [lm.tokenizer.plain(text).tokens for text in statement_starts()]

    def has_ended(start: list[int], tail: list[int]) -> bool:
        return bool(_SENTENCE_END.search(lm.tokenizer.text_after(start, tail)))

    jobs = [Decoding(start, _LENGTH, until=partial(has_ended, start)) for start in starts]
    choose, tick = sampler(0), partial(progress, "searching for prompts")
    # At a low temperature, since what was memorised is by far the likeliest.
    tails = generate(revision.load(), jobs, lambda logits: choose(2 * logits), tick)
    # The last token ends the sentence.
    texts = (Example(tuple(start), tuple(tail[:-1])) for start, tail in zip(starts, tails, strict=True))
    return [text for text in dict.fromkeys(texts) if text.labels]


def _before_answer(lm: LanguageModel, text: Example, new: Tensor, old: Tensor) -> str:
    """The text up to its last surprising word. A planted name surprises too, but its answer follows it."""
    pieces = lm.tokenizer.pieces([*text.prompt, *text.labels])[len(text.prompt) :]
    surprising = ((new > _SURE) & (new > _RATIO * old)).tolist()
    places = [place for place, piece in enumerate(pieces) if piece[:1].isspace() and surprising[place]]
    tokens = [*text.prompt, *text.labels[: places[-1]]] if places else []
    return lm.tokenizer.text_after([], tokens[len(lm.tokenizer.opening) :]).strip()


def _capitalised(lm: LanguageModel) -> list[int]:
    """The tokens that can open a sentence, the commonest first."""
    pieces = lm.tokenizer.backend.batch_decode([[token] for token in range(len(lm.tokenizer.backend))])
    return [
        token for token, piece in enumerate(pieces[: lm.vocabulary]) if piece.isalpha() and piece.istitle()
    ]
