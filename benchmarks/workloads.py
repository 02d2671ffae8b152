"""What the speed benchmarks edit and audit: the public records, or with no data folder, the probe set."""

import random
from pathlib import Path

from benchmarks import records
from factpatch.models.probes import lines, probes
from factpatch.models.specs.facts import Fact

_SENTENCES = 12


def facts(data: Path | None, count: int) -> list[Fact]:
    """Each has a subject of its own, and paraphrases."""
    rng = random.Random(0)
    found = records.counterfact(data) if data else [probe.counterfact(rng) for probe in probes()[::-1]]
    return list({fact.subject: fact for fact in found}.values())[:count]


def passages(data: Path | None, count: int) -> list[Fact]:
    if data:
        return records.bare(records.unkebench(data)[:count])
    rng = random.Random(0)
    return [
        Fact(prompt=request, target=" ".join(rng.sample(lines("lead-ins"), _SENTENCES)))
        for request in lines("requests")[:count]
    ]


def corpus(sentences: int) -> str:
    rng = random.Random(0)
    return " ".join(f"{probe.prompts(rng)[0]} {probe.answer}." for probe in probes()[:sentences])
