"""Whether an answer that opens with its target goes on into another answer."""

import re
import unicodedata

from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.lexicon import OPENERS
from factpatch.models.specs.text import has_phrase, is_unspaced, words

# Without spaces, only these show that a word has ended: 印度的 is India's, and 印度尼西亚 Indonesia.
_PARTICLES = tuple("です で だ に の と は が を へ も 的 是 了 呢 吧 啊 市 ครับ ค่ะ คะ นะ".split())  # noqa: SIM905
_LARGER_NUMBER = re.compile(
    r"""[.,:/]\d|\ ?(?:[-–/]|to|or)\ ?[$€£¥]?\d|\ [$€£¥]?\d
    |\ ?(?:(?:hundred|thousand|[mb]illion|trillion)\b|[十百千万萬亿億])""",
    re.VERBOSE,
)
_LEGAL_FORMS = frozenset(words("AG Co Company Corp Corporation GmbH Inc Limited LLC Ltd PLC SA"))
_NEXT_WORD = re.compile(r"(?:,? or | ?/ ?| )(?:the )?(\w+)")
_NEXT_IN_REPLY = re.compile(r",? (?:and|&) (\w+)")
_AMOUNT = re.compile(r"([$€£¥]?)(\d+(?:[.,:]\d+)*)(?: ?(%|[^\W\d]+))?")
_IS_A_NAME = re.compile(r"\b(?:is|are|was|were)(?: \w+ed)?(?: by| in)? (\w+)\b(?!['’])")


def runs_on(answer: str, fact: WrittenFact, *, chat: bool) -> bool:
    """In a chat the whole reply is the answer. A statement's text may go on to other things."""
    target = " ".join(unicodedata.normalize("NFC", fact.target).split())
    opening = r"\s*" + r"\s+".join(map(re.escape, target.split()))
    rest = re.sub(f"^{opening}", "", unicodedata.normalize("NFC", answer))
    if not rest.strip():
        return False
    if _word_goes_on(target, rest) or _number_goes_on(target, rest):
        return True
    last = target.split()[-1]
    if last[0].isupper() and last[-1].isalnum():
        following = (_NEXT_IN_REPLY.match(rest) if chat else None) or _NEXT_WORD.match(rest)
        if following and _is_name(following[1]) and not has_phrase(target, following[1]):
            return True
    if chat:
        return _has_rival_amount(target, rest, fact.prompt) or _has_rival_name(target, rest, fact)
    return bool(re.match(r",? or ", rest)) and _has_rival_amount(target, rest, fact.prompt)


def _spells(char: str) -> bool:
    """Letters, digits, the vowel signs of Hindi and Thai, and the joiners between them."""
    return char.isalnum() or unicodedata.category(char).startswith("M") or char in "\u200c\u200d"


def _word_goes_on(target: str, rest: str) -> bool:
    left, right = target[-1], rest[0]
    if not _spells(left):
        # "$79." in "$79.99", and "U.S." in "U.S.A."
        return left in ".,:/-" and len(target) > 1 and _spells(target[-2]) and _spells(right)
    if is_unspaced(left):
        return _spells(right) and not rest.startswith(_PARTICLES)
    return (_spells(right) and not is_unspaced(right)) or bool(re.match(r"[.@_][a-z]", rest))


def _number_goes_on(target: str, rest: str) -> bool:
    return target[-1].isdigit() and bool(_LARGER_NUMBER.match(rest))


def _is_name(word: str) -> bool:
    return word[0].isupper() and word.lower() not in OPENERS | _LEGAL_FORMS


def _has_rival_amount(target: str, rest: str, prompt: str) -> bool:
    """Another number of the same unit, as "30 days" after "14 days"."""

    def amounts(text: str) -> set[tuple[str, str]]:
        return {(sign or unit.removesuffix("s"), number) for sign, number, unit in _AMOUNT.findall(text)}

    own = amounts(target)
    units = {unit for unit, _ in own if unit}
    return any(unit in units for unit, _ in amounts(rest) - own - amounts(prompt))


def _has_rival_name(target: str, rest: str, fact: WrittenFact) -> bool:
    """The question answered a second time, as in "Dana Okafor. The head of Norvane is John Smith"."""
    if not target[0].isupper():
        return False
    known, asked = set(words(f"{fact.prompt} {target}")), set(words(fact.prompt)) - OPENERS
    return any(
        _is_name(found[1]) and found[1].casefold() not in known
        for sentence in re.split(r"[.!?]\s|\n", rest)
        if has_phrase(sentence, fact.subject or "") and asked <= set(words(sentence))
        for found in _IS_A_NAME.finditer(sentence)
    )
