"""Observing a revision as it is, and as a method would leave scratch copies of it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from pydantic import ValidationError

from factpatch.models.editing.edit import edit
from factpatch.models.editors.base import Editor
from factpatch.models.evaluation.measurements import Measurements
from factpatch.models.evaluation.prompting import prompted
from factpatch.models.evaluation.scorer import Scorer, check_lengths
from factpatch.models.history import advance
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.scoring import windows
from factpatch.models.probes import gate_text
from factpatch.models.progress import Progress, silent, within
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.edits import EditSpec
from factpatch.models.specs.evaluations import EvaluationSpec, MultipleChoice, Question, Trial
from factpatch.models.specs.text import words

_WINDOW = 256
_MOST_CHARACTERS_IN_TOKEN = 32
_MOST_WORDS_IN_NAME = 8


@dataclass(frozen=True)
class Shared:
    """Questions that belong to no one fact."""

    questions: Sequence[Question] = ()
    choices: Sequence[MultipleChoice] = ()


@dataclass
class Observed:
    spec: EvaluationSpec
    after: Measurements = field(default_factory=Measurements)
    before: Measurements | None = None
    edits: dict[int, Literal["held", "missed", "rejected"]] = field(default_factory=dict)
    trial: Trial | None = None


def run_trials(
    revision: Revision,
    spec: EvaluationSpec,
    shared: Shared | None = None,
    progress: Progress = silent,
    *,
    editor: Editor | None = None,
    before: Measurements | None = None,
) -> Observed:
    """`editor` takes the place of the spec's method. `before` is from a trial on the same data."""
    shared = shared or Shared()
    shared = replace(shared, questions=distinct(shared.questions))
    if spec.method is not None and not spec.facts:
        raise Refusal("no-facts", "A method needs facts to write. Give some.", field="facts")
    places = range(len(spec.facts))
    check_lengths(revision.lm, spec, places)
    corpus, observed = _corpus(revision, spec), Observed(spec)

    def examine(
        lm: LanguageModel, measured: Measurements, own: Sequence[int], part: Shared, progress: Progress
    ) -> Measurements:
        scorer = Scorer(spec, measured, progress, lm)
        scorer.facts(own)
        scorer.questions(part.questions)
        scorer.choices([(choice.model_dump_json(), choice) for choice in part.choices])
        scorer.corpus(corpus)
        return measured

    try:
        if spec.method is None:
            examine(revision.load(), observed.after, places, shared, progress)
            return observed
        batches = spec.batches()
        copies = [batches] if spec.mode == "sequence" else [[batch] for batch in batches]
        owned = [[place for batch in copy for place in batch] for copy in copies]
        for copy, own, part in zip(copies, owned, _share_out(shared, spec, owned), strict=True):
            if spec.method == "prompt":
                step = within(progress, own[0], len(places), "trying the method") if copies[1:] else progress
                examine(_prompted(revision, spec, own), observed.after, own, part, step)
                observed.trial = Trial(edits=0, rejected=0, seconds=0, options={})
                continue
            state, step = revision, progress
            for batch in copy:
                if len(batches) > 1:
                    step = within(progress, len(observed.edits), len(places), "trying the method")
                state = _try(state, batch, observed, editor, step)
            examine(state.load(), observed.after, own, part, step if len(copies) > 1 else progress)
        # Last, since an edit that lacks an artifact starts the work again.
        observed.before = before or examine(revision.load(), Measurements(), places, shared, progress)
        return observed
    finally:
        revision.load()


def distinct(questions: Sequence[Question]) -> list[Question]:
    return list({each.model_dump_json(): each for each in questions}.values())


def _corpus(revision: Revision, spec: EvaluationSpec) -> list[list[int]]:
    if spec.metrics is not None and "perplexity" not in spec.metrics:
        return []
    text = gate_text() if spec.corpus is None else revision.supplies.text(spec.corpus)
    rows, left = [], spec.corpus_tokens
    for row in windows(revision.lm, text[: left * _MOST_CHARACTERS_IN_TOKEN], _WINDOW):
        if left > 1:
            rows.append(row[:left])
        left -= len(row)
    return rows


def _prompted(revision: Revision, spec: EvaluationSpec, own: Sequence[int]) -> LanguageModel:
    lm = prompted(revision.load(), [spec.facts[place] for place in own])
    try:
        check_lengths(lm, spec, own)
    except Refusal as refusal:
        remedy = "That is with the facts ahead of it: give a smaller `batch_size`, in the mode `batch`."
        raise Refusal(refusal.code, f"{refusal.message} {remedy}", field="batch_size") from refusal
    return lm


def _try(
    state: Revision, batch: Sequence[int], observed: Observed, editor: Editor | None, progress: Progress
) -> Revision:
    """The scratch copy after one more edit. The editor sees nothing that the facts are scored with."""
    spec = observed.spec
    facts = [spec.facts[i].fact().model_copy(update={"paraphrases": [], "neighbors": []}) for i in batch]
    try:
        asked = EditSpec(
            facts=facts, method=spec.method, checks=spec.checks, system_prompt=spec.system_prompt
        )
    except ValidationError as error:
        message = "One edit would give a prompt two targets. Try such facts in the mode `single`."
        raise Refusal("conflicting-facts", message, field="mode") from error
    began = time.perf_counter()
    try:
        report, patch = edit(
            state, asked.model_copy(update={"options": spec.options}), progress, editor=editor
        )
    except Refusal as refusal:
        if batch[0] and (refusal.field or "").startswith("facts."):
            message = f"In the edit whose fact 0 is the request's fact {batch[0]}: {refusal.message}"
            raise Refusal(refusal.code, message, field="facts") from refusal
        raise
    so_far = observed.trial or Trial(edits=0, rejected=0, seconds=0, options={})
    observed.trial = Trial(
        edits=so_far.edits + 1,
        rejected=so_far.rejected + (patch is None),
        seconds=so_far.seconds + time.perf_counter() - began,
        options=report.options | so_far.options,
    )
    for place, fact in zip(batch, report.facts, strict=True):
        observed.edits[place] = "rejected" if patch is None else fact.status
    if patch is None:
        return state
    return advance(state, report, patch, spec.options)


def _share_out(shared: Shared, spec: EvaluationSpec, owned: Sequence[Sequence[int]]) -> list[Shared]:
    """Each shared question goes to one copy: one whose old or new answer it names, or else the next."""
    named = {
        tuple(words(answer)): copy
        for copy, places in enumerate(owned)
        for place in places
        for answer in filter(None, (spec.facts[place].target, spec.facts[place].previous))
    }
    parts: list[list[Question]] = [[] for _ in owned]
    for turn, question in enumerate(shared.questions):
        said = tuple(words(question.prompt))
        spans = (said[i : i + n] for n in range(_MOST_WORDS_IN_NAME, 0, -1) for i in range(len(said) - n + 1))
        parts[next((named[span] for span in spans if span in named), turn % len(owned))].append(question)
    return [Shared(part, shared.choices[copy :: len(owned)]) for copy, part in enumerate(parts)]
