"""CounterFact's scores (Meng et al. 2022), which compare the new answer's probability with the old one's."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from factpatch.models.lm.forms import asking
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import Example, log_probabilities
from factpatch.models.specs.facts import Fact

Score = Literal["ES", "PS", "NS"]


def preferences(lm: LanguageModel, facts: Sequence[Fact], score: Score) -> list[float]:
    """For each fact that has such prompts, the share on which the right answer is the likelier by mean token.

    The right answer is the target on the prompt (ES) and paraphrases (PS), and `previous` on neighbours (NS).
    """
    examples, counts = [], []
    for fact in facts:
        texts = {"ES": [fact.prompt], "PS": fact.paraphrases, "NS": fact.neighbors}[score]
        if texts and fact.previous is not None:
            counts.append(len(texts))
            answers = (fact.previous, fact.target) if score == "NS" else (fact.target, fact.previous)
            for prompt in (asking(lm, text) for text in texts):
                examples += [Example(prompt.tokens, lm.tokenizer.continuation(prompt, a)) for a in answers]
    means = iter(float(scores.mean()) for scores in log_probabilities(lm, examples))
    return [fmean([next(means) > next(means) for _ in range(count)]) for count in counts]
