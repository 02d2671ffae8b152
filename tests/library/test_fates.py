import pytest

from factpatch.models.specs.edits import EditReport, FactReport
from factpatch.models.specs.facts import WrittenFact
from factpatch.models.specs.fates import fates

OLD = WrittenFact(prompt="The capital of France is", target="Rome", method="memit")


def overwrite(status, after="", **fields):
    new = dict(OLD) | {"prompt": OLD.prompt.lower(), "target": "Oslo", "form": "plain"}
    return {"facts": [FactReport(**new, status=status, before="", after=after, **fields)]}


@pytest.mark.parametrize(
    ("before", "edit", "after"),
    [
        ("active", {}, "active"),
        ("missed", {}, "missed"),
        ("lost", {}, "lost"),
        ("active", {"lost": [OLD]}, "lost"),
        ("active", {"repaired": [OLD]}, "active"),
        ("lost", {"repaired": [OLD]}, "active"),
        ("missed", {"repaired": [OLD]}, "missed"),
        ("active", overwrite("held"), "superseded"),
        ("active", overwrite("missed", earlier_holds=True), "active"),
        ("active", overwrite("missed", " Rome", earlier_holds=False), "superseded"),
        ("lost", overwrite("missed", " Rome"), "superseded"),
        ("missed", overwrite("missed", earlier_holds=True), "superseded"),
        ("active", overwrite("missed", " Rome."), "active"),
        ("active", overwrite("missed", " Lima."), "superseded"),
    ],
)
def test_what_an_edit_makes_of_an_earlier_fact(before, edit, after):
    report = EditReport.model_construct(**{"facts": [], "lost": [], "repaired": []} | edit)
    assert list(fates(report, [(OLD, before)])) == [after]
