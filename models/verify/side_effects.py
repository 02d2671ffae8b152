"""How an edit carries to a request's paraphrases and spares its neighbours."""

from collections.abc import Sequence
from itertools import islice

from factpatch.models.lm.forms import prompt_for_text, reworded
from factpatch.models.lm.generation import Decoding, generate
from factpatch.models.lm.model import LanguageModel
from factpatch.models.progress import Progress
from factpatch.models.specs.edits import Checks, Tally
from factpatch.models.specs.facts import Fact, WrittenFact
from factpatch.models.verify.answers import ask

# More than one, since many answers open with "the".
_NEIGHBOR_TOKENS = 2


def neighbor_answers(
    lm: LanguageModel, facts: Sequence[Fact], system_prompt: str | None, progress: Progress
) -> list[list[int]]:
    prompts = [
        prompt_for_text(lm, neighbor, fact.system_prompt or system_prompt, fact.form).tokens
        for fact in facts
        for neighbor in fact.neighbors
    ]
    jobs = [Decoding(prompt[-lm.context :], _NEIGHBOR_TOKENS) for prompt in prompts]
    return generate(lm, jobs, tick=lambda done, total: progress("asking neighbours", done, total))


def paraphrases_held(
    lm: LanguageModel,
    facts: Sequence[Fact],
    written: Sequence[WrittenFact],
    checks: Checks,
    progress: Progress,
) -> list[bool]:
    asked = [reworded(w, text) for fact, w in zip(facts, written, strict=True) for text in fact.paraphrases]
    answers = ask(lm, asked, checks, progress, stage="asking paraphrases", strict=asked)
    return [answer.holds for answer in answers]


def tallies(outcomes: Sequence[bool], counts: Sequence[int]) -> list[Tally | None]:
    """The outcomes, shared out among facts that have so many each."""
    rest = iter(outcomes)
    return [Tally(passed=sum(islice(rest, count)), total=count) if count else None for count in counts]
