"""UnKE (Deng et al. 2025): a passage is written by training one whole block.

Stage 1 searches for the outputs k* = h + δ of that block from which the blocks above say the passage.
Stage 2 trains the block to give them, and to give what it gave before at every other token.
"""

import random
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from torch import Tensor

from factpatch.models.editors.base import Editor, Rehearsal, given
from factpatch.models.editors.lessons.answers import Answer, answers_of
from factpatch.models.editors.lessons.wordings import Wordings
from factpatch.models.editors.neurons.settings import placed
from factpatch.models.editors.search.goals import Goal, Row
from factpatch.models.editors.search.target import SearchSettings, search
from factpatch.models.editors.training.anchors import near_and_far
from factpatch.models.editors.training.block import BlockSettings, Lesson, train_block, trainable
from factpatch.models.lm.forms import example_of
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.patch import Patch
from factpatch.models.memory import FLOAT, Part, of_changes
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.options import PreciseOptions, UnkeOptions
from factpatch.models.specs.text import is_passage
from factpatch.models.statistics.text import garbled, joined, ordinary_text

_PROTECTED_FACTS = 128
_HORIZON = 24
# Wordings much like a passage's own prompt: in the search, and in training for each of `questions`.
_SEARCHED_ALIKE, _TAUGHT_ALIKE = 4, 3
# Of the rows of ordinary text.
_LENGTHS = (512, 64, 64, 64, 256, 64, 64)
_RESERVE = 1.45
_DEFAULT = {
    "form": "chunked",
    "chunk": 1,
    "steps": 12,
    "stride": 0.12,
    "stop_loss": 0.07,
    "block_steps": 80,
    "block_rate": 0.04,
    "preservation_weight": 2,
    "preservation_samples": 128,
    "rewordings": 3,
    "questions": 12,
    "anchors": 16,
}
_PUBLISHED = _DEFAULT | {
    "form": "single",
    "steps": 25,
    "learning_rate": 0.5,
    "block_steps": 50,
    "block_rate": 2e-4,
    "stop_loss": 0,
    "history": False,
    "preservation_weight": 1,
    "preservation_samples": 20,
    "rewordings": 0,
    "questions": 0,
    "anchors": 0,
}


class UnkeSettings(SearchSettings, BlockSettings):
    through_w = False
    clamp: float = 4
    weight_decay: float = 0.001
    form: Literal["chunked", "single"]
    chunk: int
    preservation_samples: int
    rewordings: int
    questions: int = 0
    reserve: float = 1
    """The block is trained towards so many times δ. Other wordings get only a part of it."""
    anchors: int = 0
    """For each fact, about how many prompts of each sort have their answers held in place."""
    corpus: str | None
    history: bool = True
    """Whether a sample of the earlier facts is preserved too."""

    def stronger(self) -> "UnkeSettings":
        changes = {"chunk": max(1, self.chunk // 2), "stop_loss": self.stop_loss / 2, "seed": self.seed + 1}
        return self.model_copy(update=changes)


def unke_settings(revision: Revision, options: UnkeOptions) -> UnkeSettings:
    """Both stages measure their steps against the model's own scales, so no calibration is needed."""
    defaults = _PUBLISHED if options.profile == "published" else _DEFAULT
    # What follows the first wrong token is never generated, and one vector has little room to spare for it.
    horizon = _HORIZON if options.form == "single" and options.profile == "default" else None
    reserve = 1 if _as_in_paper(options) else _RESERVE
    own = {"layer": _layer(revision.lm, options), "horizon": horizon, "reserve": reserve}
    values = {**own, **defaults, **given(options)}
    plain = options.profile == "published" and options.block_rate is None
    settings = UnkeSettings(**values, corpus=options.corpus, plain_adam=plain)
    revision.lm.check_layers([settings.layer], "options.layer")
    trainable(revision.lm, revision.lm.blocks[settings.layer], settings.modules)
    _preservation_pool(revision, settings)
    return settings


def unke(
    revision: Revision, facts: Sequence[WrittenFact], settings: UnkeSettings, progress: Progress
) -> Patch:
    return train_on_deltas(
        revision, facts, search_passages(revision, facts, settings, progress), settings, progress
    )


def search_passages(
    revision: Revision, facts: Sequence[WrittenFact], settings: UnkeSettings, progress: Progress
) -> list[Tensor]:
    """Stage 1."""
    lm = revision.load()
    goals = []
    for fact in facts:
        whole, *later = _answers(lm, fact, settings)
        made = Wordings(revision, fact, random.Random(settings.seed))
        rows = [made.given(whole), *map(made.asking_for, later)]
        goals.append(Goal(rows + [made.alike(whole) for _ in range(_SEARCHED_ALIKE if later else 0)]))
    return search(lm, goals, settings.layer, settings, progress)


def train_on_deltas(
    revision: Revision,
    facts: Sequence[WrittenFact],
    deltas: Sequence[Tensor],
    settings: UnkeSettings,
    progress: Progress,
) -> Patch:
    """Stage 2. Ordinary text and a sample of the earlier facts are preserved."""
    rng = random.Random(settings.seed)
    pool = _preservation_pool(revision, settings)
    anchors = near_and_far(revision, facts, settings.anchors, rng)
    lm = revision.load()
    lessons, openings = [], list[Lesson]()
    for fact, found in zip(facts, deltas, strict=True):
        whole, *later = _answers(lm, fact, settings)
        made, delta = Wordings(revision, fact, rng), found * settings.reserve
        rows = [made.given(whole), *(made.rough(whole) for _ in range(settings.rewordings))]
        lessons.append(_lessons(lm, rows + [made.asking_for(each, None) for each in later], delta, settings))
        if later:
            rows = [*map(made.asking_for, [whole, *later] * settings.questions)]
            rows += [made.alike(whole) for _ in range(_TAUGHT_ALIKE * settings.questions)]
            openings += _lessons(lm, rows, delta, settings)

    rewritten = {fact.identity for fact in facts}
    earlier = [fact for fact in revision.facts if settings.history and fact.identity not in rewritten]
    protected = [example_of(lm, f).inputs for f in rng.sample(earlier, min(_PROTECTED_FACTS, len(earlier)))]
    ordinary = rng.sample(pool, min(settings.preservation_samples, len(pool)))
    if not settings.plain_adam:
        spoken = [token for own in lessons for token in own[0].tokens]
        ordinary[1::2] = (garbled(lm, row, spoken, rng) for row in ordinary[1::2])
        ordinary = joined(lm, ordinary, _LENGTHS)
    return train_block(lm, lessons, openings, [ordinary, protected], anchors, settings, progress)


def _answers(lm: LanguageModel, fact: WrittenFact, settings: UnkeSettings) -> list[Answer]:
    chunk = settings.chunk if settings.form == "chunked" else None
    return answers_of(
        lm, fact, chunk, by_sentence=bool(chunk and settings.questions and is_passage(fact.target))
    )


def _lessons(lm: LanguageModel, rows: Sequence[Row], delta: Tensor, settings: UnkeSettings) -> list[Lesson]:
    fitting = [row for row in rows if len(row.example.inputs) <= lm.context]
    if settings.form == "single":
        return [Lesson(example.prompt, sites, delta) for example, sites, _ in fitting]
    return [Lesson(example.inputs, sites, delta, example.labels) for example, sites, _ in fitting]


def _preservation_pool(revision: Revision, settings: UnkeSettings) -> list[list[int]]:
    rows = ordinary_text(revision, settings.corpus)
    if settings.corpus is None and revision.lm.tokenizer.has_chat:
        rows += ordinary_text(revision, None, chat=True)
    return rows


def _memory(revision: Revision, facts: Sequence[WrittenFact], options: UnkeOptions) -> list[Part]:
    """A copy of one block is trained in float32, with its gradients and Adam's two moments."""
    lm = revision.lm
    block = lm.blocks[min(_layer(lm, options), lm.depth - 1)]
    held = [*block.parameters(), *3 * [*trainable(lm, block, options.modules or "all").values()]]
    return [*of_changes(revision), Part("block in training", sum(p.numel() for p in held) * FLOAT)]


def _as_in_paper(options: UnkeOptions) -> bool:
    return options.profile == "published" or options.form == "single"


def _layer(lm: LanguageModel, options: UnkeOptions) -> int:
    """The paper has layer 7 of 32. Only a later one knows, at a question's end, what was asked about whom.

    Training would ruin the precise editor's steep neurons, so their layers are passed over.
    """
    if options.layer is not None:
        return options.layer
    early, taken = round(lm.depth * 7 / 32), list[int]()
    with suppress(Refusal):
        precise = placed(lm, PreciseOptions())
        taken = [*precise.statistics.layers, precise.tag_head.layer]
    later = (layer for layer in range(2 * lm.depth // 3, early, -1) if layer not in taken)
    return early if _as_in_paper(options) else next(later, early)


def _departures(revision: Revision, settings: UnkeSettings) -> list[str]:
    found = ["the preservation samples are not Alpaca's, are drawn once, and are shown a few at a step"]
    if revision.lm.depth != 32:
        found.append(f"block {settings.layer} of {revision.lm.depth} is trained, in place of block 7 of 32")
    if not settings.plain_adam:
        found.append("the given `block_rate` is a share of each tensor's size, and follows a schedule")
    return found


EDITOR = Editor(
    "unke",
    unke,
    options=UnkeOptions,
    resolve=unke_settings,
    stronger=UnkeSettings.stronger,
    # It rewrites a whole block, and so moves every key above it.
    order=-1,
    rehearsal=Rehearsal(edits=16, at_subject=False),
    memory=_memory,
    departures=_departures,
)
