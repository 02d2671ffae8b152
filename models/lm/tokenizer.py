"""Text to tokens and back. Users' text is always text, even where it spells a special token."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from factpatch.models.specs.base import Refusal
from factpatch.models.specs.text import separator

Message = Mapping[str, str]
_SLOT = re.compile("\ue000(\\d+)\ue001")
PINNED_DATE = datetime(2024, 7, 26)
"""What a template is told that today is, so that a proved prompt stays the same. It is Llama's default."""
# It hides the function of that name, which transformers does not let a caller replace.
_DATE_MACRO = (
    "{% macro strftime_now(format) %}{% set date = namespace(text=format) %}"
    "{% for code in date_parts %}{% set date.text = date.text.replace(code, date_parts[code]) %}{% endfor %}"
    "{{ date.text }}{% endmacro %}\n"
)
_CLOSING_MARKS = ")]\"'”’».!?"


@dataclass(frozen=True)
class Prompt:
    """What the model reads before it answers."""

    text: str
    tokens: list[int]
    starts: list[int]
    """Where in `text` each token starts."""
    offset: int = 0
    """Where in `text` the user's last words start."""
    chat: bool = False

    def token_at(self, character: int) -> int:
        """The last token that holds this character of the user's words, or a byte of it."""
        return max(i for i, start in enumerate(self.starts) if start <= self.offset + character or i == 0)

    def subject_token(self, start: int, end: int) -> int:
        """Where the subject between these characters is edited: its last token, but for closing marks.

        Those merge with what follows. ")?" is one token, and its key is much like any question's end.
        """
        subject = self.text[self.offset + start : self.offset + end]
        return self.token_at(start + len(subject.rstrip(_CLOSING_MARKS) or subject) - 1)


class Tokenizer:
    def __init__(self, backend: Any, end_tokens: int | list[int] | None) -> None:
        if not backend.is_fast:
            raise Refusal("slow-tokenizer", "The tokenizer gives no offsets. Save it with a tokenizer.json.")
        self.backend = backend
        self.has_chat = bool(backend.chat_template)
        self._date = PINNED_DATE
        self._specials = [token.content for token in backend.added_tokens_decoder.values() if token.special]
        bare, whole = self._encode("a")[0], backend("a")["input_ids"]
        self.opening: list[int] = whole[: whole.index(bare[0])]
        """What the tokenizer puts before any text: a BOS, or nothing."""
        declared = end_tokens if isinstance(end_tokens, list) else [end_tokens]
        self.stops = frozenset({*declared, backend.eos_token_id, self.end_of_turn} - {None})

    def plain(self, text: str) -> Prompt:
        tokens, starts = self._encode(text)
        return Prompt(text, self.opening + tokens, [0] * len(self.opening) + starts)

    def chat(self, messages: Sequence[Message], *, thinking: bool = False) -> Prompt:
        """The messages in the model's template, up to the start of its answer."""
        slots = [{**message, "content": f"\ue000{i}\ue001"} for i, message in enumerate(messages)]
        # Template text and message numbers, in turn.
        pieces = _SLOT.split(self._render(slots, thinking=thinking))
        texts = [messages[int(piece)]["content"] if i % 2 else piece for i, piece in enumerate(pieces)]
        if not any(special in message["content"] for message in messages for special in self._specials):
            text = self._render(messages, thinking=thinking)
            end = len(text) - len(texts[-1])
            offset = max(0, text.rfind(messages[-1]["content"].strip(), 0, end))
            return Prompt(text, *self._encode(text, literal=False), offset, chat=True)
        text, tokens, starts = "", [], []
        for i, piece in enumerate(texts):
            more, at = self._encode(piece, literal=bool(i % 2))
            tokens += more
            starts += [len(text) + start for start in at]
            text += piece
        return Prompt(text, tokens, starts, len("".join(texts[:-2])), chat=True)

    def question(self, text: str, system: str | None = None, earlier: Sequence[str] = ()) -> Prompt:
        """`earlier` are the turns before it, the user's and the model's in turn."""
        turns = [
            {"role": "assistant" if index % 2 else "user", "content": turn}
            for index, turn in enumerate([*earlier, text])
        ]
        if system is None:
            return self.chat(turns)
        if self._takes_system_role:
            return self.chat([{"role": "system", "content": system}, *turns])
        turns[0]["content"] = f"{system}\n\n{turns[0]['content']}"
        folded = self.chat(turns)
        return folded if earlier else replace(folded, offset=folded.offset + len(system) + 2)

    def continuation(self, prompt: Prompt, target: str) -> list[int]:
        """The tokens with which the model would go on from the prompt to say the target."""
        tail = separator(prompt.text, target) + target
        if not prompt.chat:
            whole = self.plain(prompt.text + tail).tokens
            if whole[: len(prompt.tokens)] == prompt.tokens:
                return whole[len(prompt.tokens) :]
        # The target on a fresh line: alone, SentencePiece would open it with a space.
        newline, whole = self._encode("\n")[0], self._encode("\n" + tail)[0]
        return whole[len(newline) :] if whole[: len(newline)] == newline else self._encode(tail)[0]

    def text_after(self, prompt: Sequence[int], tokens: Sequence[int]) -> str:
        """Generated tokens as text, with its opening space, and without a stop token or half a character."""
        tokens = [token for token in tokens if token not in self.stops]
        before = self._decode(prompt[-4:])
        whole = self._decode([*prompt[-4:], *tokens])
        text = whole[len(before) :] if whole.startswith(before) else self._decode(tokens)
        # A byte-level vocabulary can spell NUL, which PostgreSQL cannot store.
        return text.rstrip("\ufffd").replace("\0", "\u2400")

    def pieces(self, row: Sequence[int]) -> list[str]:
        """Each token as a person should see it, even a special one. A character's parts each show it."""
        pieces: list[str] = []
        for stop in range(1, len(row) + 1):
            before, run = row[: len(pieces)], row[len(pieces) : stop]
            alone = self._decode(run)
            # A character has at most four bytes.
            if not alone.endswith("\ufffd") or len(run) == 4 or stop == len(row):
                pieces += [self.text_after(before, run) or alone.replace("\0", "\u2400")] * len(run)
        return pieces

    @property
    def definition(self) -> object:
        """All that decides how text becomes tokens, however the tokenizer was saved."""
        rules = json.loads(self.backend.backend_tokenizer.to_str())
        return rules | {"truncation": None, "padding": None, "ends": self.backend.eos_token_id}

    @cached_property
    def end_of_turn(self) -> int | None:
        """The token with which the model ends an answer."""
        if self.has_chat:
            turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "\ue0000\ue001"}]
            closing = _SLOT.split(self._render(turns, answer=False))[-1].lstrip()
            for special in filter(closing.startswith, self._specials):
                return int(self.backend.convert_tokens_to_ids(special))
        token: int | None = self.backend.eos_token_id
        return token

    @cached_property
    def opens_reasoning(self) -> bool:
        """Whether the template leaves a reasoning block open when told not to. `chat` then closes it."""
        with suppress(Refusal):
            return self._apply([{"role": "user", "content": "Hello"}]).rstrip().endswith("<think>")
        return False

    @cached_property
    def prints_date(self) -> bool:
        return self.has_chat and "strftime_now" in self.backend.get_chat_template()

    @contextmanager
    def dated(self, date: datetime) -> Iterator[None]:
        usual, self._date = self._date, date
        try:
            yield
        finally:
            self._date = usual

    @cached_property
    def _takes_system_role(self) -> bool:
        try:
            turns = [{"role": "system", "content": "\ue0000\ue001"}, {"role": "user", "content": "Hello"}]
            return bool(_SLOT.search(self._render(turns)))
        except Refusal:
            return False

    def _render(self, messages: Sequence[Message], *, answer: bool = True, thinking: bool = False) -> str:
        text = self._apply(messages, answer=answer, thinking=thinking)
        if answer and not thinking and self.opens_reasoning:
            # Or a fact would be written and proved as the first words of the reasoning.
            text += "\n</think>\n\n" if text.endswith("\n") else "</think>"
        return text

    def _apply(self, messages: Sequence[Message], *, answer: bool = True, thinking: bool = False) -> str:
        if not self.has_chat:
            message = "This model has no chat template. Ask for a plain completion."
            raise Refusal("no-chat-template", message, field="messages")
        dated: dict[str, Any] = {}
        if self.prints_date:
            template = self.backend.get_chat_template()
            parts = {code: self._date.strftime(code) for code in re.findall("%-?[A-Za-z]", template)}
            dated = {"chat_template": _DATE_MACRO + template, "date_parts": parts}
        try:
            text: str = self.backend.apply_chat_template(
                list(messages),
                tokenize=False,
                add_generation_prompt=answer,
                enable_thinking=thinking,
                **dated,
            )
        except TemplateError as error:
            message = f"The model's chat template refuses these messages: {error}"
            raise Refusal("chat-template", message, field="messages") from error
        return text

    def _encode(self, text: str, *, literal: bool = True) -> tuple[list[int], list[int]]:
        encoded = self.backend(
            text,
            add_special_tokens=False,
            split_special_tokens=literal,
            return_offsets_mapping=True,
            verbose=False,
        )
        return encoded["input_ids"], [start for start, _ in encoded["offset_mapping"]]

    def _decode(self, tokens: Sequence[int]) -> str:
        text: str = self.backend.decode(list(tokens), clean_up_tokenization_spaces=False)
        return text
