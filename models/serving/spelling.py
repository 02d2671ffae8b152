"""The bytes that each token stands for. A character may be spread over several tokens."""

import re
from functools import cache

from factpatch.models.lm.model import LanguageModel
from factpatch.models.specs.completions import Token

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


@cache
def _byte_alphabet() -> dict[str, int]:
    """GPT-2's: a printable byte stands for itself, and the others follow from U+0100."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    return {chr(byte): byte for byte in printable} | {chr(256 + i): byte for i, byte in enumerate(others)}


def spell(lm: LanguageModel, token: int) -> bytes:
    known: dict[int, bytes] = lm.memo.setdefault("spellings", {})
    if token not in known:
        known[token] = _spell(lm, token)
    return known[token]


def _spell(lm: LanguageModel, token: int) -> bytes:
    backend = lm.tokenizer.backend
    piece = backend.convert_ids_to_tokens(token)
    # A model's head may have more rows than its tokenizer has tokens.
    if piece is None:
        return b""
    if byte := _BYTE_TOKEN.fullmatch(piece):
        return bytes.fromhex(byte[1])
    # Behind a word, since SentencePiece drops the space that opens a text.
    anchor = lm.tokenizer.plain("a").tokens[-1:]
    before, whole = (
        backend.decode(row, clean_up_tokenization_spaces=False) for row in (anchor, [*anchor, token])
    )
    text: str = whole[len(before) :]
    if "\ufffd" in text and set(piece) <= _byte_alphabet().keys():
        return bytes(_byte_alphabet()[char] for char in piece)
    return text.encode()


def shown(lm: LanguageModel, token: int, logprob: float | None) -> Token:
    spelled = spell(lm, token)
    try:
        text = spelled.decode()
    except UnicodeDecodeError:
        text = "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelled)
    return Token(text=text, bytes=list(spelled), logprob=logprob)
