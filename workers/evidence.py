"""What the ledger says about an audited fact, beside what the detectors say."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from factpatch.app.schemas.audits import FactVerdict, LedgerEvidence
from factpatch.app.schemas.models import LedgerEntry
from factpatch.models.specs.audits import Finding
from factpatch.models.specs.text import has_phrase, identity_of, starts_with, words

_MOST_SHOWN = 10


class Ledger:
    """A revision's standing facts, indexed so that an audit costs no more for a long history."""

    def __init__(self, entries: Iterable[LedgerEntry]) -> None:
        self._by_prompt: dict[str, list[LedgerEntry]] = defaultdict(list)
        self._by_word: dict[str, list[LedgerEntry]] = defaultdict(list)
        for entry in entries:
            self._by_prompt[entry.identity].append(entry)
            if subject := words(entry.subject or ""):
                self._by_word[max(subject, key=len)].append(entry)

    def judge(self, finding: Finding) -> FactVerdict:
        evidence = sorted(self._evidence(finding), key=lambda item: not item.decisive)[:_MOST_SHOWN]
        verdict = "edited" if any(item.decisive for item in evidence) else finding.verdict
        judged = {"verdict": verdict, "evidence": [*evidence, *finding.evidence]}
        return FactVerdict.model_validate(dict(finding) | judged)

    def _evidence(self, finding: Finding) -> Iterable[LedgerEvidence]:
        identity = identity_of(finding.prompt)
        for entry in self._by_prompt.get(identity, ()):
            yield LedgerEvidence(match="prompt", decisive=True, **_cited(entry))
        for word in dict.fromkeys(words(finding.prompt)):
            for entry in self._by_word.get(word, ()):
                if entry.identity != identity and has_phrase(finding.prompt, entry.subject or ""):
                    decisive = starts_with(finding.answer, entry.target)
                    yield LedgerEvidence(match="subject", decisive=decisive, **_cited(entry))


def _cited(entry: LedgerEntry) -> dict[str, Any]:
    return entry.model_dump(include={"edit", "prompt", "target", "status"})
