"""UnKE (Deng et al. 2025): a passage is written by training one whole block.

Stage 1 searches for the outputs k* = h + δ of that block from which the blocks above say the passage.
Stage 2 trains the block to give them, and to give what it gave before at every other token.
"""

import random
from collections.abc import Sequence
from typing import Literal

from torch import Tensor

from factpatch.models.editors.base import Editor, Rehearsal, given
from factpatch.models.editors.search.goals import Goal, Row
from factpatch.models.editors.search.target import SearchSettings, search
from factpatch.models.editors.training.anchors import with_other_subjects
from factpatch.models.editors.training.block import BlockSettings, Lesson, train_block, trainable
from factpatch.models.lm.forms import example_of, in_chat, prompt_of
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.patch import Patch
from factpatch.models.lm.scoring import Example
from factpatch.models.memory import FLOAT, Part, of_changes
from factpatch.models.probes.rewording import roughen
from factpatch.models.progress import Progress
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.options import UnkeOptions
from factpatch.models.specs.text import is_passage
from factpatch.models.statistics.text import ordinary_text

_PROTECTED_FACTS = 128
_HORIZON = 24
_DEFAULT = {
    "form": "chunked",
    "chunk": 1,
    "steps": 10,
    "stride": 0.21,
    "stop_loss": 0.03,
    "block_steps": 80,
    "block_rate": 0.04,
    "preservation_weight": 2,
    "preservation_samples": 192,
    "rewordings": 3,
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
    anchors: int = 0
    """For each short fact, the other subjects whose answer to its prompt is held in place."""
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
    values = {"layer": _layer(revision.lm), "horizon": horizon, **defaults, **given(options)}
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
    goals = [Goal([_row(example_of(lm, fact), settings)]) for fact in facts]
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
    lm = revision.load()
    lessons = []
    for fact, delta in zip(facts, deltas, strict=True):
        rows = [_row(example, settings) for example in _wordings(lm, fact, settings.rewordings, rng)]
        ends = [len(e.prompt) if settings.form == "single" else None for e, _, _ in rows]
        lessons.append(
            [Lesson(e.inputs[:end], sites, delta) for (e, sites, _), end in zip(rows, ends, strict=True)]
        )

    rewritten = {fact.identity for fact in facts}
    earlier = [fact for fact in revision.facts if settings.history and fact.identity not in rewritten]
    protected = [example_of(lm, f).inputs for f in rng.sample(earlier, min(_PROTECTED_FACTS, len(earlier)))]
    ordinary = rng.sample(pool, min(settings.preservation_samples, len(pool)))
    short = [fact for fact in facts if not is_passage(fact.target)]
    anchors = with_other_subjects(lm, short * settings.anchors, {*rewritten, *revision.withheld}, rng)
    return train_block(lm, lessons, [ordinary, protected], anchors, settings, progress)


def _row(example: Example, settings: UnkeSettings) -> Row:
    """A δ at the question's last token and, when chunked, before each further chunk of the answer."""
    chunk = len(example.labels) if settings.form == "single" else settings.chunk
    positions = range(len(example.prompt) - 1, len(example.inputs), chunk)
    return Row(example, {position: slot for slot, position in enumerate(positions)})


def _wordings(lm: LanguageModel, fact: WrittenFact, count: int, rng: random.Random) -> list[Example]:
    original = example_of(lm, fact)
    variants = [roughen(fact, rng, chat=in_chat(lm, fact)) for _ in range(count)]
    examples = [Example(prompt_of(lm, variant).tokens, original.labels) for variant in variants]
    return [original, *(example for example in examples if len(example.inputs) <= lm.context)]


def _preservation_pool(revision: Revision, settings: UnkeSettings) -> list[list[int]]:
    rows = ordinary_text(revision, settings.corpus)
    if settings.corpus is None and revision.lm.tokenizer.has_chat:
        rows += ordinary_text(revision, None, chat=True)
    return rows


def _memory(revision: Revision, facts: Sequence[WrittenFact], options: UnkeOptions) -> list[Part]:
    """A copy of one block is trained in float32, with its gradients and Adam's two moments."""
    lm = revision.lm
    block = lm.blocks[min(_layer(lm) if options.layer is None else options.layer, lm.depth - 1)]
    held = [*block.parameters(), *3 * [*trainable(lm, block, options.modules or "all").values()]]
    return [*of_changes(revision), Part("block in training", sum(p.numel() for p in held) * FLOAT)]


def _layer(lm: LanguageModel) -> int:
    """The paper's layer 7 of 32, at the same depth."""
    return round(lm.depth * 7 / 32)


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
