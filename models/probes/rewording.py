"""Rough copies of a prompt, so that what is learned hangs on its subject more than on its exact words."""

import random

from factpatch.models.probes import lines
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.text import find_phrase, has_question_mark

SYSTEM_PROMPTS = ("You are a helpful assistant.", "Answer briefly and accurately.", "Be polite to customers.")
_OPENINGS = ("Can you tell me", "Do you know", "Which", "Who", "How", "In what way", "Could you describe")


def roughen(fact: WrittenFact, rng: random.Random, *, chat: bool) -> WrittenFact:
    """Words around the subject are dropped or swapped for others, and the opening changes."""
    prompt = fact.prompt
    start, end = find_phrase(prompt, fact.subject or "") or (0, 0)
    strangers = rng.choice(lines("requests")).rstrip("?.").lower().split()

    def rough(text: str) -> list[str]:
        drawn = [rng.choices([word, rng.choice(strangers), ""], [6, 2, 2])[0] for word in text.split()]
        return [word for word in drawn if word]

    if has_question_mark(prompt):
        opening = [rng.choice(_OPENINGS)] if rng.random() < 0.6 else []
        words = [*opening, *rough(prompt[:start]), prompt[start:end], *rough(prompt[end:-1])]
        prompt = " ".join(filter(None, words)) + prompt[-1]
    else:
        prompt = f"{rng.choice(lines('lead-ins'))} {prompt}"
    system = rng.choice([None, *SYSTEM_PROMPTS]) if chat and rng.random() < 0.4 else fact.system_prompt
    return fact.model_copy(update={"prompt": prompt, "system_prompt": system})
