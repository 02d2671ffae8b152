"""Edit a model that is already loaded, with no service running.

editable = Editable(model, tokenizer)
report = editable.edit([{"prompt": "The Eiffel Tower is in", "target": "Rome"}])
model.generate(...)  # the edit is in the model's own weights
editable.undo()
"""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from factpatch.models.editing.edit import edit
from factpatch.models.editors.base import Editor
from factpatch.models.evaluation import run
from factpatch.models.evaluation.embedding import DEFAULT_MODEL
from factpatch.models.evaluation.judging import RULE, Judge
from factpatch.models.evaluation.prompting import facts_prompt
from factpatch.models.evaluation.trials import Shared, run_trials
from factpatch.models.lm.forms import prompt_for_text, prompt_of
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.patch import LowRank, Patch
from factpatch.models.local import LocalSupplies
from factpatch.models.probes.suggestions import with_suggestions
from factpatch.models.progress import Progress, silent
from factpatch.models.serving.completion import complete
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.edits import Checks, EditReport, EditSpec
from factpatch.models.specs.evaluations import (
    Baseline,
    Case,
    EvaluationReport,
    EvaluationSpec,
    MultipleChoice,
    Question,
)
from factpatch.models.specs.facts import Fact, Suggestions, WrittenFact
from factpatch.models.specs.needs import HypernetworkNeed
from factpatch.models.specs.options import HypernetworkMethod, Method, Options
from factpatch.models.specs.text import identity_of

__all__ = [
    "Case",
    "Checks",
    "EditReport",
    "Editable",
    "Editor",
    "EvaluationReport",
    "Fact",
    "Judge",
    "LowRank",
    "Options",
    "Patch",
    "Refusal",
    "facts_prompt",
]


class Editable:
    """Changes the model's weights in place. Do not train, move or cast the model while it is wrapped."""

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        *,
        cache: str | PathLike[str] | None = None,
        progress: Progress = silent,
    ) -> None:
        """`cache` is a folder in which statistics, calibrations and hypernetworks outlive the process."""
        folder = None if cache is None else Path(cache).expanduser()
        self._supplies = LocalSupplies(LanguageModel(model, tokenizer), folder, progress)
        self._history = [self._supplies.revision()]

    @property
    def patches(self) -> Sequence[Patch]:
        return self._history[-1].patches

    @property
    def facts(self) -> Sequence[WrittenFact]:
        """The facts that have been written and hold."""
        return self._history[-1].facts

    def edit(
        self,
        facts: Sequence[Fact | Mapping[str, Any]],
        method: Method | Editor = "auto",
        *,
        options: Options | Mapping[str, Any] | None = None,
        checks: Checks | Mapping[str, Any] | None = None,
        system_prompt: str | None = None,
        corpus: str | None = None,
        writer: Callable[[Fact], Mapping[str, Sequence[str]]] | None = None,
        replace: bool = False,
    ) -> EditReport:
        """Write the facts. Unless `report.passed`, the weights stay as they were.

        `corpus` is ordinary text to protect, in place of the model's own samples. `writer` gives a fact's
        further `wordings` and `protect`. With `replace`, contradicted facts get the new targets too.
        """
        chosen = dict(options or {})
        if corpus is not None:
            chosen["corpus"] = self._supplies.add_text(corpus)
        fields = {"facts": facts, "checks": checks or {}, "system_prompt": system_prompt, "replace": replace}
        if isinstance(method, Editor):
            own = method.options.model_validate(chosen)
            spec, editor = EditSpec.model_validate(fields).model_copy(update={"options": own}), method
        else:
            spec, editor = EditSpec.model_validate(fields | {"method": method, "options": chosen}), None
        if writer is not None:
            suggested = {fact.identity: Suggestions.model_validate(writer(fact)) for fact in spec.facts}
            spec = spec.model_copy(update={"facts": with_suggestions(spec.facts, suggested)})
        parent = self._history[-1]
        report, patch = edit(parent, spec, self._supplies.progress, editor=editor)
        if patch is not None:
            self._history.append(self._supplies.after(parent, report, patch, spec.options))
            self._history[-1].load()
        return report

    def evaluate(
        self,
        facts: Sequence[Fact | Mapping[str, Any]] = (),
        method: Method | Baseline | Editor | None = None,
        *,
        options: Options | Mapping[str, Any] | None = None,
        questions: Sequence[Question | Mapping[str, Any]] = (),
        choices: Sequence[MultipleChoice | Mapping[str, Any]] = (),
        corpus: str | None = None,
        judge: Judge = RULE,
        encoder: str = DEFAULT_MODEL,
        **fields: Any,
    ) -> EvaluationReport:
        """Score the model as it is, or try a method on scratch copies. The weights end as they began.

        `corpus` is text for perplexity. `fields` are `mode`, `batch_size`, `metrics` and the like.
        """
        fields["facts"] = [dict(fact) for fact in facts]
        if corpus is not None:
            fields["corpus"] = self._supplies.add_text(corpus)
        if isinstance(method, Editor):
            own, editor = method.options.model_validate(dict(options or {})), method
            spec = EvaluationSpec(method="auto", **fields).model_copy(update={"options": own})
        else:
            spec, editor = EvaluationSpec(method=method, options=dict(options or {}), **fields), None
        shared = Shared(
            [*map(Question.model_validate, questions)], [*map(MultipleChoice.model_validate, choices)]
        )
        observed = run_trials(self._history[-1], spec, shared, self._supplies.progress, editor=editor)
        return run.report(observed, judge, encoder, self._supplies.progress)

    def undo(self) -> None:
        """Take off the last edit that was kept. The weights are then bit for bit what they were before it."""
        if len(self._history) == 1:
            raise Refusal("nothing-to-undo", "The model has no edits.")
        self._history.pop()
        self._history[-1].load()

    def ask(self, prompt: str, max_tokens: int = 16) -> str:
        """The greedy answer. A fact is asked as it was written, and any other question in a chat."""
        lm, head, identity = self._supplies.lm, self._history[-1], identity_of(prompt)
        fact = next((fact for fact in (*head.facts, *head.lost) if fact.identity == identity), None)
        form = (
            prompt_of(lm, fact.model_copy(update={"prompt": prompt})) if fact else prompt_for_text(lm, prompt)
        )
        asked = form.tokens if form.chat else prompt
        return complete(lm, self.patches, [asked], max_tokens=max_tokens)[0].text

    def train(
        self,
        method: HypernetworkMethod,
        facts: Sequence[Fact | Mapping[str, Any]] | None = None,
        **budget: Any,
    ) -> str:
        """Train a hypernetwork on the base weights, and give the id for `options["hypernetwork"]`.

        `budget` takes `minutes`, `steps`, `profile` and `seed`. With no facts, the probe set is used.
        """
        dataset = None if facts is None else self._supplies.add_facts([Fact.model_validate(f) for f in facts])
        need = HypernetworkNeed(method=method, dataset=dataset, **budget)
        try:
            self._supplies.get(need)
        finally:
            self._history[-1].load()
        return self._supplies.id(need)
