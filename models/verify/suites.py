"""Running a test suite, by free greedy generation."""

from collections.abc import Sequence
from functools import partial

from factpatch.models.lm.forms import prompt_for_wording
from factpatch.models.lm.generation import Decoding, generate
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.tokenizer import Prompt
from factpatch.models.probes.wordings import Wording
from factpatch.models.progress import Progress, silent
from factpatch.models.revision import Revision, Suite
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.edits import Checks
from factpatch.models.specs.facts import usual_form
from factpatch.models.specs.suites import FAILURES_SHOWN, Failure, SuiteReport, Test
from factpatch.models.specs.text import has_phrase, is_passage, words
from factpatch.models.verify.matching import gives


class Exam:
    """A suite with its baseline's answers, so that any number of drafts can take it."""

    def __init__(self, suite: Suite, progress: Progress = silent) -> None:
        self._suite, self._progress, lm = suite, progress, suite.baseline.lm
        self._jobs = [_decoding(lm, suite, index) for index in range(len(suite.tests))]
        staying = [index for index, test in enumerate(suite.tests) if test.must_stay]
        answers = self._ask(suite.baseline, [self._jobs[index] for index in staying]) if staying else []
        self._before = dict(zip(staying, answers, strict=True))

    def take(self, revision: Revision) -> SuiteReport:
        suite, failures = self._suite, []
        for index, answer in enumerate(self._ask(revision, self._jobs)):
            test, before = suite.tests[index], self._before.get(index)
            if reason := _fault(test, answer, before):
                failures.append(Failure(**dict(test), answer=answer, before=before, reason=reason))
        return SuiteReport(
            suite=suite.name,
            version=suite.version,
            tests=len(suite.tests),
            failed=len(failures),
            failures=failures[:FAILURES_SHOWN],
        )

    def _ask(self, revision: Revision, jobs: Sequence[Decoding]) -> list[str]:
        lm = revision.load()
        outputs = generate(lm, jobs, tick=partial(self._progress, "testing"))
        return [lm.tokenizer.text_after(job.prompt, each) for job, each in zip(jobs, outputs, strict=True)]


def _decoding(lm: LanguageModel, suite: Suite, index: int) -> Decoding:
    test, what = suite.tests[index], f"Test {index + 1} of the suite {suite.name}"
    if test.earlier and not lm.tokenizer.has_chat:
        raise Refusal("no-chat-template", f"{what} has earlier turns, and the model has no chat template.")
    prompt = _prompt(lm, test)
    lm.check_length(len(prompt.tokens), what, "suites")
    wanted = [len(lm.tokenizer.continuation(prompt, text)) for text in test.must_say]
    return Decoding(prompt.tokens, max([suite.max_tokens, *(size + size // 4 + 4 for size in wanted)]))


def _prompt(lm: LanguageModel, test: Test) -> Prompt:
    usual = "chat" if test.earlier else usual_form(test.prompt, *test.must_say[:1])
    chat = lm.tokenizer.has_chat and (test.form or usual) == "chat"
    return prompt_for_wording(lm, Wording(test.prompt, chat, test.system_prompt, tuple(test.earlier)))


def _fault(test: Test, answer: str, before: str | None) -> str | None:
    if test.must_say and not any(_says(answer, text) for text in test.must_say):
        return f"It does not say “{test.must_say[0]}”."
    if forbidden := [text for text in test.must_not_say if _says(answer, text)]:
        return f"It says “{forbidden[0]}”."
    return "It has changed." if before is not None and words(answer) != words(before) else None


def _says(answer: str, text: str) -> bool:
    # A cell that ends in a full stop means the words before it.
    return has_phrase(answer, text.removesuffix(".") or text) or (
        is_passage(text) and gives(answer, text, Checks().rouge_l)
    )
