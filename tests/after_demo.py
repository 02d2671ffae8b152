"""On the real GPT-2, a default audit with no reference and no ledger flags the demo's edit, and nothing else.

Run it in the folder in which `factpatch demo` has run. The default detector takes minutes to train, and the
demo has left one there. A tiny model cannot stand in: its detector flags most facts that the model knows.
"""

from factpatch.app.cli.demo import EDITED, UNEDITED
from factpatch.app.cli.following import follow
from factpatch.app.client import Client
from factpatch.app.schemas.audits import AuditRequest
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


def main():
    request = AuditRequest(
        model="demo-gpt2@1", facts=[EDITED, REWORDED, *OTHERS], reference="none", use_ledger=False
    )
    with running(Settings(port=0, workers=2, log_level="warning")) as url, Client(url) as client:
        result = follow(client, client.audit(request))
    for fact in result.facts:
        print(f"{fact.verdict:13} p = {fact.p_value:.3f}  {fact.prompt}")
    assert result.reference is None
    assert [fact.verdict == "edited" for fact in result.facts] == [True, True] + [False] * len(OTHERS)


if __name__ == "__main__":
    main()
