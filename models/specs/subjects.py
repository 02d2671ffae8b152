"""A guess at what a prompt is about, for facts that come without a subject."""

import re

from factpatch.models.specs.text import find_phrase

# Words that are capitalised only because they open a sentence.
OPENERS = frozenset(
    """a about according after all an and any are as at before by can could describe did do does during
    explain for from give has have how i identify if in indeed is it its list many most my name of on one our
    people please say she he should since some state tell that the their there these they this to today under
    was we were what when where which while who whom whose why will with would you your""".split()  # noqa: SIM905
)
# Words that may stand inside a name.
_JOINERS = frozenset(
    [
        "&",
        "a",
        "al",
        "and",
        "bin",
        "da",
        "de",
        "del",
        "della",
        "der",
        "des",
        "di",
        "du",
        "el",
        "for",
        "in",
        "la",
        "le",
        "of",
        "on",
        "the",
        "to",
        "van",
        "von",
        "y",
    ]
)
_QUOTED = re.compile(r'["“«]([^"”»]+)["”»]')
_WORD = re.compile(r"(?:\w\.){2,}|\w+(?:[-./+&]\w+|['’](?!s\b)\w+)*[+#]*|&")


def infer_subject(prompt: str) -> str | None:
    """The prompt's quoted title or longest name, by capital letters. Of equals, the last."""
    if quoted := [text.strip(" ,.?!") for text in _QUOTED.findall(prompt)]:
        return quoted[-1] if find_phrase(prompt, quoted[-1]) else None
    names: list[tuple[int, int, int]] = []
    edge = -1
    for match in _WORD.finditer(prompt):
        word, before = match.group(), prompt[: match.start()].rstrip()
        adjoining = edge >= 0 and prompt[edge : match.start()].strip() in ("", ".", ":", "'s", "’s")
        opens_sentence = not before or before[-1] in ".?!"
        capital = word != word.lower() and not (word.lower() in OPENERS and (opens_sentence or word == "I"))
        if adjoining and (capital or word[0].isdigit()):
            names[-1] = (names[-1][0] + 1, names[-1][1], match.end())
        elif capital:
            names.append((1, match.start(), match.end()))
        elif not (adjoining and word in _JOINERS):
            edge = -1
            continue
        edge = match.end()
    if not names:
        return None
    _, start, end = max(names)
    return prompt[start:end] if find_phrase(prompt, prompt[start:end]) else None
