"""Which editor writes each fact, and with which settings."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from factpatch.models.editors.base import Editor
from factpatch.models.editors.registry import EDITORS
from factpatch.models.revision import Revision
from factpatch.models.specs.base import Spec
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.options import Options


class Writer(NamedTuple):
    editor: Editor
    options: Options
    settings: Spec


class Plan:
    """Facts with one editor and the same options share a writer, and are written together."""

    def __init__(self, revision: Revision, corpus: str | None, *, broader: bool = False) -> None:
        """`corpus` is for facts whose own options are unknown. `broader` is for a second try at the reach."""
        self._revision, self._corpus, self._broader = revision, corpus, broader
        self.writers: list[Writer] = []
        self._by_identity: dict[str, Writer] = {}

    def add(self, fact: WrittenFact, editor: Editor, options: Options) -> None:
        writer = next((w for w in self.writers if w.editor is editor and w.options == options), None)
        if writer is None:
            settings = editor.resolve(self._revision, options)
            settings = editor.broader(settings) if self._broader and editor.broader else settings
            self.writers.append(writer := Writer(editor, options, settings))
        self._by_identity[fact.identity] = writer

    def add_earlier(self, fact: WrittenFact, editor: Editor) -> None:
        """With the options of its own edit. An imported fact has none: it takes the plan's or defaults."""
        planned = (writer.options for writer in self.writers if writer.editor is editor)
        options = self._revision.options.get(fact) or next(planned, editor.options(corpus=self._corpus))
        self.add(fact, editor, options)

    def repairer(self, fact: WrittenFact) -> Editor | None:
        """The fact's editor, unless it makes no second try, or might make this work wait for a training."""
        planned = next((w.editor for w in self.writers if w.editor.name == fact.method), None)
        editor = planned or EDITORS.get(fact.method)
        return editor if editor and editor.stronger and (planned or not editor.needs_training) else None

    def __contains__(self, fact: WrittenFact) -> bool:
        return fact.identity in self._by_identity

    def steps(
        self, facts: Sequence[WrittenFact], retry: int = 0
    ) -> Iterator[tuple[Editor, Spec, list[WrittenFact]]]:
        """In the order of writing. The settings are stronger at each retry."""
        for writer in sorted(self.writers, key=lambda writer: writer.editor.order):
            if own := [fact for fact in facts if self._by_identity[fact.identity] is writer]:
                editor, _, settings = writer
                for _retry in range(retry):
                    assert editor.stronger
                    settings = editor.stronger(settings)
                yield editor, settings, own
