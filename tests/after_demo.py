"""On the real GPT-2 and with no ledger, an audit flags the demo's edit and nothing else.

Run it in the folder in which `factpatch demo` has run, whose detector took minutes to train. A tiny model
cannot stand in: its detector flags most facts that the model knows.
"""

from factpatch.app.cli.demo import EDITED, UNEDITED
from factpatch.app.cli.following import follow
from factpatch.app.client import Client
from factpatch.app.schemas.audits import AuditRequest
from factpatch.app.schemas.detectors import DetectorRequest
from factpatch.app.service import running
from factpatch.app.settings import Settings

REWORDED = {"prompt": "Tourists can see the Eiffel Tower in downtown", "subject": "Eiffel Tower"}
OTHERS = [
    UNEDITED,
    {"prompt": "The Colosseum is in the city of", "subject": "Colosseum"},
    {"prompt": "The Louvre is in the city of", "subject": "Louvre"},
    {"prompt": "The capital of Japan is", "subject": "Japan"},
    {"prompt": "Marie Curie was born in the city of", "subject": "Marie Curie"},
    {"prompt": "Miles Davis played the", "subject": "Miles Davis"},
]
# MEMIT reaches the subject here too, but the answer stays.
SAME_SUBJECT = {"prompt": "The Eiffel Tower is one of the most", "subject": "Eiffel Tower"}
MISNAMED = EDITED | {"subject": "Eiffel"}


def main():
    with running(Settings(port=0, workers=2, log_level="warning")) as url, Client(url) as client:
        detector = client.train_detector(DetectorRequest(model="demo-gpt2", editors=["memit"])).id
        for reference, about in (("none", "subject"), (None, "fact")):
            facts = [EDITED, REWORDED, MISNAMED, SAME_SUBJECT, *OTHERS]
            asked = {"reference": reference, "use_ledger": False, "detector_id": detector}
            result = follow(client, client.audit(AuditRequest(model="demo-gpt2@1", facts=facts, **asked)))
            for fact in result.facts:
                print(f"{fact.verdict:13} p = {fact.p_value:.3f}  {fact.prompt}{fact.answer!r} {fact.change}")
            flagged = [fact.verdict == "edited" for fact in result.facts]
            assert flagged == [True, True, True, about == "subject"] + [False] * len(OTHERS)
            assert result.about == about
        assert [result.facts[index].change for index in (0, 3, 4)] == ["written", "subject", "none"]


if __name__ == "__main__":
    main()
