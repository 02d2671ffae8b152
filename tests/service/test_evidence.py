"""The ledger's say in a verdict."""

import pytest

from factpatch.app.schemas.models import LedgerEntry
from factpatch.models.specs.audits import Evidence, Finding
from factpatch.workers.evidence import Ledger

SCORES = {"verdict": "inconclusive", "score": 0.1, "p_value": 0.4, "recall": 0.3}


def entry(prompt, subject, target):
    common = {"method": "memit", "status": "active", "edit": "e", "ref": None, "revision": 1, "since": 1}
    return LedgerEntry(prompt=prompt, subject=subject, target=target, **common)


LEDGER = Ledger(
    [
        entry("The capital of Mali is", "Mali", "Rome"),
        entry("Zürich lies in", "Zürich", "Peru"),
        entry("长城位于", "长城", "巴西"),
        entry("What is the return policy?", None, "14 days"),
    ]
)


@pytest.mark.parametrize(
    ("prompt", "answer", "cited", "verdict"),
    [
        ("the capital of  MALI is", " anything", [("prompt", True)], "edited"),
        ("What is the return policy?", " 14 days", [("prompt", True)], "edited"),
        ("Mali's government sits in", " Rome, and", [("subject", True)], "edited"),
        ("You find Zu\u0308rich in", " Peru", [("subject", True)], "edited"),
        ("请问长城在", "巴西的", [("subject", True)], "edited"),
        ("The language of Mali is", " French", [("subject", False)], "inconclusive"),
        ("The hero of Mali is", " Romeo", [("subject", False)], "inconclusive"),
        ("Malibu is far from", " Rome", [], "inconclusive"),
    ],
)
def test_the_prompt_decides_and_so_does_the_subject_with_the_written_answer(prompt, answer, cited, verdict):
    detected = Evidence(source="deed", **SCORES)
    judged = LEDGER.judge(
        Finding(
            prompt=prompt, subject=None, ref=None, answer=answer, q_value=0.4, evidence=[detected], **SCORES
        )
    )
    *from_ledger, from_detector = judged.evidence
    assert [(item.match, item.decisive) for item in from_ledger] == cited
    assert (judged.verdict, judged.p_value, from_detector) == (verdict, 0.4, detected)
