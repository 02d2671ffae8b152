"""The texts that a tag head is trained on, run up to its layer."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from factpatch.models.lm.forward import Pass
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.tree import Tree
from factpatch.models.statistics.tags.discourse import Discourse, Part, Text

_TEXTS_PER_DIMENSION, _CHATS_PER_DIMENSION = 0.42, 0.2
_LEAST_WIDTH = 128
_BATCH_TOKENS = 900
_ORDINARY_WEIGHT = 0.02


class Batch(NamedTuple):
    forward: Pass
    hidden: Tensor
    """What enters the head's block."""
    texts: list[tuple[Text, list[int]]]
    """With where each token is in `hidden`."""

    @property
    def answering(self) -> list[int]:
        return sorted(
            {
                own[at]
                for text, own in self.texts
                for part in text.parts
                for at in (*part.answering, *part.reply)
            }
        )


def counted_width(lm: LanguageModel) -> int:
    """The number of texts grows with the width. A narrow model's own share would not teach it the task."""
    return max(lm.width, _LEAST_WIDTH)


def made_texts(lm: LanguageModel, samples: Sequence[list[int]], rng: random.Random) -> list[list[Text]]:
    """In groups that share their first tokens."""
    discourse, has_chat = Discourse(lm.tokenizer, samples, rng), lm.tokenizer.has_chat
    width = counted_width(lm)
    groups = [list(discourse.chats()) for _ in range(has_chat * round(_CHATS_PER_DIMENSION * width))]
    groups += [[discourse.text()] for _ in range(round(_TEXTS_PER_DIMENSION * width / (1 + 2 * has_chat)))]
    return [[_cut(text, lm.context) for text in group] for group in rng.sample(groups, len(groups))]


def _cut(text: Text, length: int) -> Text:
    parts = [
        part._replace(
            answering={at: weight for at, weight in part.answering.items() if at < length},
            reply=[at for at in part.reply if at < length],
        )
        for part in text.parts
        if (part.name or 0) < length
    ]
    return Text(text.tokens[:length], parts)


def read_texts(
    lm: LanguageModel, groups: list[list[Text]], layer: int, report: Callable[[int, int], None]
) -> Iterator[Batch]:
    count = -(-len(Tree([text.tokens for group in groups for text in group]).tokens) // _BATCH_TOKENS)
    count = min(count, len(groups))
    for index in range(count):
        report(index, count)
        texts = [text for group in groups[index::count] for text in group]
        tree = Tree([text.tokens for text in texts])
        forward = lm.forward(tree)
        with lm.reduced_precision():
            hidden = forward.run(stop=layer)
        yield Batch(
            forward, hidden, [(t, forward.at(p).tolist()) for t, p in zip(texts, tree.paths, strict=True)]
        )


def idle_texts(rows: Sequence[list[int]]) -> list[list[Text]]:
    """Ordinary text, in which the head should find nothing."""
    return [[Text(row, [Part(None, dict.fromkeys(range(len(row)), _ORDINARY_WEIGHT))])] for row in rows]
