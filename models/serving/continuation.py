"""One completion as it grows: its tokens, its text, and the part that has not been passed on."""

import codecs
import random
from collections.abc import Callable, Sequence
from typing import Literal

from torch import Tensor

from factpatch.models.lm.model import LanguageModel
from factpatch.models.serving.sampling import choose
from factpatch.models.serving.spelling import shown, spell
from factpatch.models.specs.completions import Piece, Sampling, ScoredToken, Token

LEAST_LOGPROB = -9999.0
Scores = tuple[Token, list[Token] | None]
_Decoder = codecs.getincrementaldecoder("utf-8")


def score(lm: LanguageModel, logits: Tensor, tokens: Sequence[int], top: int) -> list[Scores]:
    """From [tokens, vocabulary]. A token and its rivals come from one table, so equal floats mean greedy."""
    table = logits.log_softmax(-1).nan_to_num_(LEAST_LOGPROB).clamp_(LEAST_LOGPROB, 0)
    own = table.gather(1, lm.index(tokens)[:, None])[:, 0].tolist()
    values, rivals = (part.tolist() for part in table.topk(min(top, table.shape[1])))
    return [
        (shown(lm, token, own[i]), [shown(lm, *rival) for rival in zip(rivals[i], values[i], strict=True)])
        for i, token in enumerate(tokens)
    ]


class Continuation:
    def __init__(
        self,
        lm: LanguageModel,
        prompt: list[int],
        text: str | None,
        how: Sampling,
        index: int = 0,
        listen: Callable[["Continuation"], bool] = lambda continuation: True,
    ) -> None:
        """`text` is the prompt's, if it came as text. `listen` hears of each token, and stops with False."""
        self.lm, self.prompt, self.how, self.index, self._listen = lm, prompt, how, index, listen
        self.limit = min(how.max_tokens, lm.context - len(prompt) + 1)
        self.tokens: list[int] = []
        self.finish_reason: Literal["stop", "length"] | None = None if self.limit else "length"
        self._rng = random.Random(None if how.seed is None else f"{how.seed} {index % how.n}")
        self._decoder = _Decoder("replace")
        self._given = text
        if text is None:
            text = b"".join(spell(lm, token) for token in prompt).decode(errors="replace")
        self._start = len(text)
        self._echo = text if how.echo else ""
        self._text = ""
        self._sent = 0
        self._scored: list[ScoredToken] = []

    def echo(self, scores: Sequence[Scores]) -> None:
        """Takes the scores of the prompt's tokens after its first."""
        self._scored = []
        for (token, top), offset in zip(
            [(shown(self.lm, self.prompt[0], None), None), *scores], self._offsets(), strict=True
        ):
            self._scored.append(ScoredToken(**dict(token), offset=offset, top=top))

    def pick(self, step: int, logits: Tensor) -> int:
        """The token of this step. A batch that is run again gets the tokens that it got before."""
        if step == len(self.tokens) and self.finish_reason is None:
            self._append(choose(logits, self.how, self.tokens, self._rng), logits)
            if not self._listen(self):
                self.finish_reason = self.finish_reason or "length"
        return self.tokens[step]

    def has_ended(self, tokens: Sequence[int]) -> bool:
        return self.finish_reason is not None and len(tokens) >= len(self.tokens)

    def take(self) -> Piece:
        """What is new since the last call. Text that may yet turn into a stop string is held back."""
        end = len(self._text) - (0 if self.finish_reason else self._undecided())
        piece = Piece(
            index=self.index,
            text=self._echo + self._text[self._sent : end],
            tokens=self._scored,
            finish_reason=self.finish_reason,
            prompt_tokens=len(self.prompt),
            completion_tokens=len(self.tokens),
        )
        self._echo, self._sent, self._scored = "", end, []
        return piece

    def _append(self, token: int, logits: Tensor) -> None:
        self.tokens.append(token)
        if self.how.logprobs is not None:
            [(own, top)] = score(self.lm, logits[None], [token], self.how.logprobs)
            self._scored.append(ScoredToken(**dict(own), offset=self._start + len(self._text), top=top))
        if token in self.lm.tokenizer.stops:
            self.finish_reason = "stop"
            return
        old = len(self._text)
        # A byte-level vocabulary can spell NUL, which PostgreSQL cannot store.
        self._text += self._decoder.decode(spell(self.lm, token)).replace("\0", "\u2400")
        places = [self._text.find(stop, max(0, old - len(stop))) for stop in self.how.stop if stop]
        if cuts := [place for place in places if place >= 0]:
            self._text, self.finish_reason = self._text[: min(cuts)], "stop"
        elif len(self.tokens) == self.limit:
            self.finish_reason = "length"

    def _undecided(self) -> int:
        """The length of the longest end of the text with which a stop string begins."""
        sizes = (
            size
            for stop in self.how.stop
            for size in range(1, min(len(stop), len(self._text) + 1))
            if self._text.endswith(stop[:size])
        )
        return max(sizes, default=0)

    def _offsets(self) -> list[int]:
        if self._given is not None:
            return self.lm.tokenizer.plain(self._given).starts
        decoder, offsets = _Decoder("replace"), [0]
        for token in self.prompt[:-1]:
            offsets.append(offsets[-1] + len(decoder.decode(spell(self.lm, token))))
        return offsets
