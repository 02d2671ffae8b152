"""What the precise editor trains on: each subject's wordings and anchors, as tokens."""

import random
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from heapq import nlargest
from itertools import cycle, islice
from typing import Literal, NamedTuple

import torch
from torch.nn import functional as F

from factpatch.models.editors.neurons.settings import PreciseSettings
from factpatch.models.lm.forms import (
    END,
    example_of,
    in_chat,
    prompt_for_wording,
    prompt_of,
    reworded,
    wording_of,
)
from factpatch.models.lm.model import LanguageModel
from factpatch.models.lm.tokenizer import Prompt
from factpatch.models.lm.tree import Tree
from factpatch.models.probes import lines
from factpatch.models.probes.templates import SLOT, cues, overlap, template_of
from factpatch.models.probes.wordings import Wording, as_typed, loosened, rewordings
from factpatch.models.revision import Revision
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.questions import is_question
from factpatch.models.specs.text import find_phrase, identity_of, words
from factpatch.models.statistics.anchors import (
    about_the_subject,
    after_the_subject,
    other_names,
)
from factpatch.models.topics import Topic

Role = Literal["wording", "same subject", "other subject", "name", "other name"]
"""A row about an `other subject` may mention this one first. The last two end where a name is recognised."""

FIRM_WEIGHT = 5
_COMMON_NOUNS = re.compile(r"(?: [a-z]+)+$")
_RIVALS, _NAMESAKES = 2, 8
_NEAR_LAST, _NEAR_EARLIER, _NEAR_OPENING = 12, 4, 16
# Each of a name's last few tokens is also replaced by some that are drawn from a wider circle.
_REPLACED, _DRAWN, _FAIRLY_NEAR = 5, 14, 150
_WORDS_AFTER_OPENING = (
    "is",
    "has",
    "was",
    "and",
    "will",
    "said",
    "lies",
    "uses",
    "can",
    "also",
    "makes",
    "in",
)
_AFTER_OPENING = (
    "'s",
    ",",
    ":",
    " (",
    " announced",
    " chief",
    *(f" {word}" for word in _WORDS_AFTER_OPENING),
)


class Row(NamedTuple):
    role: Role
    tokens: list[int]
    """The prompt, and then the labels."""
    site: int | None = None
    """Where the subject is recognised: at its last token, as a rule."""
    opening: bool = False
    """The name is the very first token. That is attention's sink, so the site is the token after it."""
    fact: WrittenFact | None = None
    labels: Sequence[int] = ()
    firm: bool = False
    """The user gave it, and it counts for several of the others."""
    chat: bool = False

    @property
    def asks(self) -> bool:
        return self.role not in ("name", "other name")

    @property
    def last(self) -> int:
        """The position of the prompt's last token."""
        return len(self.tokens) - len(self.labels) - 1

    def up_to_name(self) -> "Row":
        """It keeps one token more, at which a name's neurons must already be silent again."""
        return (
            self._replace(tokens=self.tokens[: min(self.site + 1, self.last) + 1], labels=())
            if self.site
            else self
        )


@dataclass(frozen=True)
class Subject:
    name: str
    facts: dict[WrittenFact, Topic]
    rows: list[Row]
    """Each fact's own prompt comes before its other wordings."""

    @cached_property
    def size(self) -> int:
        """In tokens, of which rows share those that they start with."""
        return len(Tree([row.tokens for row in self.rows]).tokens)


def by_proper_name(fact: WrittenFact) -> WrittenFact:
    """The common nouns that end its subject count as part of the question instead.

    At the last word of "Kelmora warehouse", a model can hardly tell whose warehouse it is.
    """
    name = _COMMON_NOUNS.sub("", fact.subject or "")
    return fact.model_copy(update={"subject": name}) if any(map(str.isupper, name)) else fact


def subjects_of(
    revision: Revision, facts: Mapping[WrittenFact, Topic], settings: PreciseSettings
) -> list[Subject]:
    by_name: dict[str, dict[WrittenFact, Topic]] = {}
    for fact, topic in facts.items():
        by_name.setdefault(identity_of(fact.subject or ""), {})[fact] = topic
    lm, subjects = revision.lm, []
    rivals = _Rivals([*(by_proper_name(fact) for fact in revision.facts if fact.method == "precise"), *facts])
    for key, pairs in by_name.items():
        own, topics = list(pairs), list(pairs.values())
        name, rng = own[0].subject or "", random.Random(f"{settings.seed} {key}")
        rows = [*_asked(lm, own, topics, revision.withheld, settings, rng)]
        rows += _names(lm, name, rows, topics, settings.anchors, rng, chat=any(in_chat(lm, f) for f in own))
        rows += rivals.rows(lm, name, topics)
        # Of two rows with one prompt the first stays, so that no anchor contradicts a wording.
        distinct: dict[tuple[object, ...], Row] = {}
        for row in rows:
            if len(row.tokens) <= lm.context:
                distinct.setdefault((row.role == "name", *row.tokens[: row.last + 1]), row)
        subjects.append(Subject(name, pairs, list(distinct.values())))
    return subjects


def _asked(
    lm: LanguageModel,
    facts: list[WrittenFact],
    topics: list[Topic],
    withheld: Collection[str],
    settings: PreciseSettings,
    rng: random.Random,
) -> Iterator[Row]:
    name, system = facts[0].subject or "", facts[0].system_prompt

    def is_free(text: str) -> bool:
        made = identity_of(text.replace(SLOT, name))
        return not any(prompt.endswith(made) or made.endswith(prompt) for prompt in withheld)

    for fact in facts:
        yield _row(lm, "wording", wording_of(lm, fact), name, fact)._replace(firm=True)
    for fact in facts:
        for text in fact.wordings:
            yield _row(lm, "wording", _given(lm, fact, text), name, fact)._replace(firm=True)
        for text in fact.protect:
            role: Role = "same subject" if find_phrase(text, name) else "other subject"
            yield _row(lm, role, _given(lm, fact, text), name)._replace(firm=True)
    for fact, topic in zip(facts, topics, strict=True):
        chat = in_chat(lm, fact)
        questions = chat or is_question(fact.prompt)
        others = list(
            filter(is_free, rewordings(topic.template, topic.relation, "training", questions=questions))
        )
        # The relation's own come first, as they differ most from the prompt.
        first = settings.wordings // 2
        templates = [topic.template, *others[:first], *rng.sample(others[first:], len(others[first:]))]
        for turn, template in enumerate(islice(cycle(templates), settings.wordings)):
            varied = template if turn < len(templates) else loosened(template, rng, chat=chat)
            wording = as_typed(varied, name, rng, chat=chat, system=fact.system_prompt)
            if is_free(wording.text) and (varied == template or is_free(varied)):
                yield _row(lm, "wording", wording, name, fact)
        count = max(1, settings.anchors // 6 // len(facts))
        for later in after_the_subject(fact, topic, templates[:4], count, rng, chat=chat):
            if is_free(later.text):
                yield _row(lm, "other subject", later, name)
    chat = any(in_chat(lm, fact) for fact in facts)
    for anchor in about_the_subject(facts, topics, settings.anchors, rng, chat=chat):
        if is_free(anchor.text):
            yield _row(lm, "same subject", anchor._replace(system=anchor.system or system), name)


def _given(lm: LanguageModel, fact: WrittenFact, text: str) -> Wording:
    return wording_of(lm, reworded(fact, text))


class _Rivals:
    """The facts about other subjects that a subject's neurons are likeliest to disturb."""

    def __init__(self, facts: Sequence[WrittenFact]) -> None:
        self._names = {fact: words(fact.subject or "") for fact in facts}
        self._cues = {fact: cues(template_of(fact.prompt, fact.subject)) for fact in facts}

    def rows(self, lm: LanguageModel, name: str, topics: Sequence[Topic]) -> Iterator[Row]:
        """Those that ask most nearly the same, and the names that share words with this one."""
        own, asked = words(name), [cues(topic.template) for topic in topics]
        others = [f for f in self._names if identity_of(f.subject or "") != identity_of(name)]
        for fact in nlargest(_RIVALS, others, lambda f: max(overlap(each, self._cues[f]) for each in asked)):
            yield Row("other subject", prompt_of(lm, fact).tokens)
        shared = {f: len({*own} & {*self._names[f]}) + (own[-1:] == self._names[f][-1:]) for f in others}
        for fact in filter(shared.get, nlargest(_NAMESAKES, others, shared.__getitem__)):
            row = _row(lm, "other name", wording_of(lm, fact), fact.subject or "")
            if row.site and not row.opening:
                yield Row(row.role, row.tokens[: row.site + 1])


def _names(
    lm: LanguageModel,
    name: str,
    rows: Sequence[Row],
    topics: list[Topic],
    count: int,
    rng: random.Random,
    *,
    chat: bool,
) -> list[Row]:
    """The name alone, and names that differ from it by some letters or by one token."""
    texts = [name, *(f"{lead} {name}" for lead in rng.sample(lines("lead-ins")[:80], count // 4))]
    made = [
        _row(lm, "name", Wording(text.lower() if chat and rng.random() < 0.3 else text, chat), name)
        for text in texts
    ]
    made = [row._replace(tokens=row.tokens[: row.site + 1]) for row in made if row.site]
    for other in other_names(name, topics[0].kind, count, rng):
        template = rng.choice([SLOT, rng.choice(topics).template])
        row = _row(lm, "other name", as_typed(template, other, rng, chat=chat, system=None), other)
        if row.site and not row.opening:
            made.append(Row(row.role, row.tokens[: row.site + 1]))
    made += _one_token_apart(lm, name, rows, rng)
    for first in {row.tokens[0] for row in rows if row.opening}:
        seconds = [lm.tokenizer.plain(f"a{text}").tokens[-1] for text in _AFTER_OPENING]
        made += [Row("name", [first, second], 1, opening=True) for second in seconds]
        for token in _nearest(lm, first, _NEAR_OPENING):
            made += [Row("other name", [token, second], opening=True) for second in rng.sample(seconds, 3)]
    return made


def _one_token_apart(lm: LanguageModel, name: str, rows: Sequence[Row], rng: random.Random) -> Iterator[Row]:
    """The wordings up to the name's end, with one of its tokens replaced by a similar one."""
    spelled = lm.tokenizer.plain(f"a {name}").tokens[len(lm.tokenizer.plain("a").tokens) :]
    heads = [
        row.tokens[: row.site + 1] for row in rows if row.role == "wording" and row.site and not row.opening
    ]
    for back in range(1, min(_REPLACED, len(spelled)) + 1):
        alike = [head for head in heads if head[-back:] == spelled[-back:]]
        near = _nearest(lm, spelled[-back], _FAIRLY_NEAR)
        nearest = near[: _NEAR_LAST if back == 1 else _NEAR_EARLIER]
        for token in nearest + rng.sample(near, min(len(near), _DRAWN)) if alike else ():
            head = list(alike[0] if token in nearest else rng.choice(alike))
            head[-back] = token
            yield Row("other name", head)


def _nearest(lm: LanguageModel, token: int, count: int) -> list[int]:
    """The tokens that the model takes to be most like this one, but for other spellings of it."""
    table = lm.head.matrix
    if "embedding norms" not in lm.memo:
        centre = table.mean(0, dtype=torch.float32).to(table)
        lm.memo["embedding norms"] = (
            centre,
            torch.cat([(part - centre).norm(dim=1) for part in table.split(4096)]),
        )
    centre, norms = lm.memo["embedding norms"]
    direction = F.normalize(table[token] - centre, dim=0)
    likeness = (table @ direction - centre @ direction) / norms.clamp(min=1e-6)

    def word(each: int) -> str:
        return lm.tokenizer.pieces([each])[0].strip().casefold()

    likeness = likeness[: len(lm.tokenizer.backend)]
    nearest = likeness.topk(min(count + 6, len(likeness))).indices.tolist()
    own = word(token)
    return [each for each in nearest if word(each) != own][:count]


def _row(lm: LanguageModel, role: Role, wording: Wording, name: str, fact: WrittenFact | None = None) -> Row:
    prompt = prompt_for_wording(lm, wording)
    labels = [] if fact is None else _labels(lm, fact, prompt)
    # The user's last words first, since a system prompt may name the subject too.
    span = find_phrase(prompt.text[prompt.offset :], name)
    if span is None and (earlier := find_phrase(prompt.text, name)):
        span = earlier[0] - prompt.offset, earlier[1] - prompt.offset
    site = None if span is None else prompt.subject_token(*span)
    if site == 0:
        return Row(role, [*prompt.tokens, *labels], 1 if prompt.tokens[1:] else None, True, fact, labels)
    return Row(role, [*prompt.tokens, *labels], site, False, fact, labels, chat=prompt.chat)


def _labels(lm: LanguageModel, fact: WrittenFact, prompt: Prompt) -> Sequence[int]:
    """A reply in a chat ends with its target."""
    target = fact.target.removesuffix(END) + END if prompt.chat else fact.target
    return example_of(lm, fact.model_copy(update={"target": target}), prompt).labels
