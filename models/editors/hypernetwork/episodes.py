"""What a hypernetwork is trained on: a fact, another way to ask for it, and a prompt to leave alone."""

import random
from calendar import month_name
from collections.abc import Sequence

from factpatch.models.editors.hypernetwork.objective import Episode
from factpatch.models.lm.forms import example_of, prompt_for_text, reworded
from factpatch.models.lm.model import LanguageModel
from factpatch.models.probes import Probe, lines, probes
from factpatch.models.probes.wordings import look_alike
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.facts import Fact, WrittenFact
from factpatch.models.specs.needs import HypernetworkNeed
from factpatch.models.specs.subjects import infer_subject

VALIDATION_FACTS = 32
FEWEST_FACTS = 10
_ORDINARY_TOKENS = 8


def training_facts(revision: Revision, need: HypernetworkNeed) -> tuple[list[Fact], list[Fact]]:
    """The facts to train on, and those to validate on."""
    rng = random.Random(need.seed)
    if need.dataset is None:
        # Not the control or recall subjects, which audits take to be unseen.
        pool = [*probes("training"), *probes("background")]
        held_out, rest = pool[:VALIDATION_FACTS], pool[VALIDATION_FACTS:] * 4
        return [_invented(probe, rng) for probe in rest], [_invented(probe, rng) for probe in held_out]
    facts = list(revision.supplies.facts(need.dataset))
    if len(facts) < FEWEST_FACTS:
        message = f"There are {len(facts)} facts, and training needs {FEWEST_FACTS}; thousands are best."
        raise Refusal("too-few-facts", f"{message} Give more, or none to use the probe set.", field="facts")
    for index, fact in enumerate(facts):
        example = example_of(revision.lm, _written(fact))
        revision.lm.check_length(len(example.inputs), f"Fact {index}", f"facts.{index}")
    rng.shuffle(facts)
    count = min(VALIDATION_FACTS, len(facts) // 5)
    return facts[count:], facts[:count]


def _invented(probe: Probe, rng: random.Random) -> Fact:
    """The probes' own answers are few, and nearly all of one token. People's are names, numbers and dates."""
    fact = probe.counterfact(rng, questions=rng.random() < 0.5)
    name, year = rng.choice(probes("background")).subject, rng.randint(1500, 2030)
    date = f"{rng.randint(1, 28)} {rng.choice(month_name[1:])} {year}"
    targets = [fact.target, name, look_alike(name, rng), str(year), date, f"{rng.randint(2, 9999):,}"]
    return fact.model_copy(update={"target": rng.choices(targets, [8, 7, 2, 1, 1, 1])[0]})


def _written(fact: Fact) -> WrittenFact:
    subject = fact.subject or infer_subject(fact.prompt)
    return WrittenFact(prompt=fact.prompt, target=fact.target, subject=subject, method="training")


def episode(lm: LanguageModel, fact: Fact, rng: random.Random) -> Episode:
    written = _written(fact)
    text = rng.choice(fact.paraphrases) if fact.paraphrases and rng.random() < 0.5 else fact.prompt
    if rng.random() < (0.6 if text == fact.prompt else 0.3):
        text = f"{rng.choice(lines('lead-ins'))} {text}"
    paraphrase = example_of(lm, reworded(written, text))
    if len(paraphrase.inputs) > lm.context:
        paraphrase = example_of(lm, written)
    unrelated = rng.choice(fact.neighbors or rng.choice(probes("background")).prompts(rng))
    ordinary = lm.tokenizer.plain(rng.choice(lines("lead-ins"))).tokens[:_ORDINARY_TOKENS]
    return Episode(written, paraphrase, prompt_for_text(lm, unrelated).tokens[-lm.context :], ordinary)


def draw(lm: LanguageModel, facts: Sequence[Fact], count: int, step: int, seed: int) -> list[Episode]:
    """A step's episodes depend on its number alone, so that a resumed training goes on as it would have."""
    rng = random.Random(f"{seed} {step}")
    count = min(count, len(facts))
    episodes = [episode(lm, facts[(step * count + i) % len(facts)], rng) for i in range(count)]
    # Training files do give one prompt several targets, which no single update could meet.
    return list({drawn.fact.identity: drawn for drawn in episodes}.values())
