"""Where the prompts that facts were proved on are not those that another server would make."""

from collections.abc import Sequence
from datetime import datetime

from factpatch.models.lm.forms import in_chat
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.tokenizer import PINNED_DATE
from factpatch.models.progress import Progress
from factpatch.models.specs.edits import Checks
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.verify.answers import ask

# Its day, month and year all differ from the pinned date's.
_OTHER_DATE = datetime(2026, 3, 9)


def template_warnings(
    lm: LanguageModel, held: Sequence[WrittenFact], checks: Checks, progress: Progress
) -> list[str]:
    chats, warnings = [fact for fact in held if in_chat(lm, fact)], []
    if chats and lm.tokenizer.opens_reasoning:
        warnings.append(
            "The chat template opens a reasoning block, which was closed before the target. "
            "The facts are not proved for a server that lets the model reason first."
        )
    if chats and lm.tokenizer.prints_date:
        with lm.tokenizer.dated(_OTHER_DATE):
            answers = ask(lm, chats, checks, progress, stage="asking on another date", give_up="soon")
        if missed := sum(not answer.holds for answer in answers):
            warnings.append(
                f"The chat template prints the date, which factpatch pins to {PINNED_DATE:%Y-%m-%d}. "
                f"{missed} of the facts do not hold on {_OTHER_DATE:%Y-%m-%d}, and may fail elsewhere."
            )
    return warnings
