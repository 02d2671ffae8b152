"""Text from users and models as it is shown: in a terminal, a log, a report or a model card."""

import unicodedata

_BIDI_OVERRIDES = {"LRE", "RLE", "LRO", "RLO", "LRI", "RLI", "FSI", "PDF", "PDI"}


def visible(text: str, *, keep: str = "") -> str:
    """Spells out the characters that could command a terminal or reorder text, but for those in `keep`."""
    return "".join(ascii(char)[1:-1] if _is_control(char) and char not in keep else char for char in text)


def _is_control(char: str) -> bool:
    return unicodedata.category(char) in ("Cc", "Cs") or unicodedata.bidirectional(char) in _BIDI_OVERRIDES
