"""An edit's reach: whether it carries to other wordings, and which other answers it changes."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, get_args

from torch import Tensor

from factpatch.models.lm.forms import prompt_for_wording
from factpatch.models.lm.generation import Decoding, generate
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import Example, log_probabilities, windows
from factpatch.models.probes.templates import FUNCTION_WORDS
from factpatch.models.progress import Progress, silent
from factpatch.models.revision import Revision
from factpatch.models.specs.edits import Checks, FactReach, Reach, ReachAnswer, ReachKind, Tally
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.text import has_phrase, is_passage, words
from factpatch.models.verify.gates import remembered
from factpatch.models.verify.matching import best_rouge_l, gives
from factpatch.models.verify.reach_prompts import Question, questions_about, shipped

_LONG_TEXT = 1024
_PLAIN_TOKENS, _CHAT_TOKENS = 5, 16
# Greedy answers flip at any near tie. One has changed if its token lost this much probability, or this share.
_DROP, _SHARE_LOST = 0.1, 0.5
_MOST_SHOWN = 50
# Beyond these, the report warns.
_CARRIES, _HARMLESS = 0.7, 1.1


class _Reply(NamedTuple):
    tokens: list[int]
    text: str
    chances: list[float]
    """At each step, the probability of the parent's token."""


class Survey:
    """Prompts about some facts, with the parent's answers, against which any draft can be measured."""

    def __init__(
        self,
        parent: Revision,
        facts: Sequence[WrittenFact],
        checks: Checks | None = None,
        progress: Progress = silent,
        *,
        in_depth: int = 3,
    ) -> None:
        """So many facts are examined in depth, and the rest briefly. A gate on the reach has all in depth."""
        checks = checks or Checks()
        if checks.reworded is not None or checks.unchanged is not None:
            in_depth = len(facts)
        self._facts, self._progress, self._rouge_l = facts, progress, checks.rouge_l
        self._by_fact, ordinary = questions_about(parent, facts, in_depth)
        asked = [*(question for own in self._by_fact for question in own), *ordinary]
        self._prompts = {question: prompt_for_wording(parent.lm, question.wording) for question in asked}
        self._before = self._ask(parent.load(), [q for q in self._prompts if q.target is None], {})
        self._perplexity = remembered(parent, _on_long_text)

    def measure(self, edited: Revision) -> tuple[Reach, dict[str, FactReach]]:
        """The reach of the whole edit, and that of each fact by its identity. It leaves `edited` loaded."""
        lm = edited.load()
        replies = self._ask(lm, list(self._prompts), self._before)
        targets = {fact.target for fact in self._facts}
        answers = {q: self._judge(q, reply, targets) for q, reply in replies.items()}
        by_fact = {
            fact.identity: _summary([answers[question] for question in own])
            for fact, own in zip(self._facts, self._by_fact, strict=True)
        }
        harmed = [
            fact.subject
            for fact in self._facts
            if any(answer.kind == "same_subject" for answer in by_fact[fact.identity].answers)
        ]
        kinds = {kind: [a for a in answers.values() if a.kind == kind] for kind in get_args(ReachKind)}
        reach = Reach(
            **dict(_summary(list(answers.values()), _MOST_SHOWN)),
            kinds={kind: _tally(own) for kind, own in kinds.items() if own},
            subjects=list(dict.fromkeys(filter(None, harmed))),
            long_text_perplexity=remembered(edited, _on_long_text) / self._perplexity,
            long_text_tokens=len(_long_text(lm)),
        )
        return reach, by_fact

    def _ask(
        self, lm: LanguageModel, questions: Sequence[Question], before: Mapping[Question, _Reply]
    ) -> dict[Question, _Reply]:
        chances: dict[Question, list[float]] = {question: [] for question in questions}

        def pick(question: Question, step: int, logits: Tensor) -> int:
            token, usual = int(logits.argmax()), before.get(question)
            watched = usual.tokens[step] if usual and step < len(usual.tokens) else token
            chances[question].append(float(logits.softmax(-1)[watched]))
            return token

        jobs = [
            self._rewording(lm, question, question.target)
            if question.target
            else replace(self._other(lm, question, before.get(question)), pick=partial(pick, question))
            for question in questions
        ]
        outputs = generate(lm, jobs, tick=partial(self._progress, "measuring reach"))
        return {
            question: _Reply(tokens, lm.tokenizer.text_after(job.prompt, tokens), chances[question])
            for question, job, tokens in zip(questions, jobs, outputs, strict=True)
        }

    def _rewording(self, lm: LanguageModel, question: Question, target: str) -> Decoding:
        """The target may follow an article, or in a chat the start of a sentence."""
        prompt = self._prompts[question]
        row, labels = prompt.tokens[-lm.context :], lm.tokenizer.continuation(prompt, target)

        def is_decided(tokens: list[int]) -> bool:
            text = lm.tokenizer.text_after(row, tokens)
            if is_passage(target):
                return best_rouge_l(text, target) < self._rouge_l
            return self._gives(text, target) and self._gives(
                lm.tokenizer.text_after(row, tokens[:-1]), target
            )

        room = len(labels) // 4 + (_CHAT_TOKENS if prompt.chat else 2)
        return Decoding(row, len(labels) + room, labels, until=is_decided)

    def _other(self, lm: LanguageModel, question: Question, before: _Reply | None) -> Decoding:
        """An answer in a chat is a sentence. Any other ends with its first telling word."""
        row, chat = self._prompts[question].tokens[-lm.context :], question.wording.chat
        # The last token only showed that the answer had ended.
        usual = before.tokens[:-1] if before else []

        def is_answered(tokens: list[int]) -> bool:
            begun = lm.tokenizer.text_after(row, tokens[:-1])
            last = lm.tokenizer.text_after(row, tokens)[len(begun) :]
            if tokens == usual or not begun.strip():
                return tokens == usual
            if chat:
                return "\n" in last or (begun[-1] in ".!?" and last.startswith(" "))
            return _gist(begun, question) is not None and not last[:1].isalnum()

        return Decoding(row, _CHAT_TOKENS if chat else _PLAIN_TOKENS, usual[:-1], until=is_answered)

    def _judge(self, question: Question, after: _Reply, targets: set[str]) -> ReachAnswer:
        if before := self._before.get(question):
            steps = zip(before.tokens, after.tokens, before.chances, after.chances, strict=False)
            falls = [was - now >= min(_DROP, _SHARE_LOST * was) for old, new, was, now in steps if old != new]
            gives_target = bool(falls) and any(
                has_phrase(after.text, target) and not has_phrase(before.text, target)
                for target in targets
                if target in after.text
            )
            gist = _gist(before.text, question)
            passed = not gives_target and (not any(falls[:1]) or gist in [None, *words(after.text)])
        else:
            passed = gives_target = self._gives(after.text, question.target or "")
        return ReachAnswer(
            kind=question.kind,
            prompt=question.wording.text,
            earlier=question.wording.earlier,
            before=before.text if before else None,
            after=after.text,
            passed=passed,
            gives_target=gives_target,
        )

    def _gives(self, text: str, target: str) -> bool:
        return gives(text, target, self._rouge_l) or (not is_passage(target) and has_phrase(text, target))


def reach_warnings(reach: Reach | None) -> Iterator[str]:
    if reach is None:
        return
    reworded, unchanged = reach.reworded, reach.unchanged
    if reworded.share < _CARRIES:
        yield f"Only {reworded.passed} of {reworded.total} rewordings give the target."
    if changed := unchanged.total - unchanged.passed:
        yield f"The edit changes {changed} of {unchanged.total} answers that should stay."
    if reach.long_text_perplexity > _HARMLESS:
        yield f"At the end of a long text, perplexity is {reach.long_text_perplexity:.3g} times the parent's."


def _gist(answer: str, question: Question) -> str | None:
    """The first word of the answer that tells something. In a whole sentence, a name or number tells more."""
    said, idle = words(answer), FUNCTION_WORDS
    if question.wording.chat:
        names = [word for word in answer.split()[1:] if word[0].isupper() or any(map(str.isdigit, word))]
        said, idle = words(" ".join(names)) + said, idle.union(words(question.wording.text))
    return next((word for word in said if word not in idle), None)


def _tally(answers: Iterable[ReachAnswer]) -> Tally:
    passed = [answer.passed for answer in answers]
    return Tally(passed=sum(passed), total=len(passed))


def _summary(answers: Sequence[ReachAnswer], most: int | None = None) -> FactReach:
    reworded = [answer for answer in answers if answer.kind == "rewording"]
    others = [answer for answer in answers if answer.kind != "rewording"]
    changed = sorted((answer for answer in others if not answer.passed), key=lambda a: not a.gives_target)
    shown = [*changed[:most], *sorted(reworded, key=lambda answer: answer.passed)[:most]]
    return FactReach(reworded=_tally(reworded), unchanged=_tally(others), answers=shown)


def _long_text(lm: LanguageModel) -> list[int]:
    return windows(lm, shipped()["long_text"].strip(), _LONG_TEXT)[0]


def _on_long_text(lm: LanguageModel) -> float:
    """Perplexity on its last quarter: the gates have seen what happens early in a text."""
    row = _long_text(lm)
    start = max(1, 3 * len(row) // 4)
    # Rounding moves it by a fifth of a percent, and no gate depends on it.
    with lm.reduced_precision():
        [scores] = log_probabilities(lm, [Example(row[:start], row[start:])])
    return math.exp(min(-float(scores.nan_to_num(-math.inf).mean()), 700))
