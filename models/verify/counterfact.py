"""CounterFact's scores (Meng et al. 2022), which compare the new answer's probability with the old one's."""

from collections.abc import Sequence
from typing import Literal

import torch

from factpatch.models.lm.forms import prompt_for_text
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import Example, log_probabilities
from factpatch.models.specs.facts import Fact

Score = Literal["ES", "PS", "NS"]


def preferences(lm: LanguageModel, facts: Sequence[Fact], score: Score, *, soft: bool = False) -> list[float]:
    """For each fact that has such prompts, the share on which the right answer is the likelier by mean token.

    The right answer is the target on the prompt (ES) and paraphrases (PS), and `previous` on neighbours (NS).
    With `soft`, a prompt counts by the right answer's share of the two probabilities, which varies less.
    """
    examples, counts = [], []
    for fact in facts:
        texts = {"ES": [fact.prompt], "PS": fact.paraphrases, "NS": fact.neighbors}[score]
        if texts and fact.previous is not None:
            counts.append(len(texts))
            answers = (fact.previous, fact.target) if score == "NS" else (fact.target, fact.previous)
            for prompt in (prompt_for_text(lm, text, form=fact.form) for text in texts):
                examples += [Example(prompt.tokens, lm.tokenizer.continuation(prompt, a)) for a in answers]
    means = torch.tensor([float(scores.mean()) for scores in log_probabilities(lm, examples)], device="cpu")
    margins = (means[0::2] - means[1::2]).nan_to_num()
    return [
        float(part.mean()) for part in (margins.sigmoid() if soft else (margins > 0).float()).split(counts)
    ]
