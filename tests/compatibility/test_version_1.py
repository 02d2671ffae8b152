"""Nothing that version 1 offered may break, and the check sees each kind of break."""

import pytest

from tests.compatibility import breaks
from tests.compatibility.__main__ import frozen
from tests.compatibility.surfaces import SURFACES, members

GONE = object()
STRING, NULL = {"type": "string"}, {"type": "null"}
EDITS, JOBS, CHECKS = "paths|/edits|post", "paths|/jobs|get", "#Checks|properties"


@pytest.mark.parametrize("name", SURFACES)
def test_what_version_1_offered_still_works(name):
    assert breaks.between(name, frozen(name), SURFACES[name]()) == []


def after(name, path, change):
    """The breaks once the fixture is changed there: to a value, by a function of it, or to nothing."""
    *parents, last = path.replace("#", "components|schemas|").split("|")
    changed = place = frozen(name)
    for key in parents:
        place = place[int(key) if isinstance(place, list) else key]
    if change is GONE:
        del place[last]
    else:
        place[last] = change(place[last]) if callable(change) else change
    return breaks.between(name, frozen(name), changed)


def plus(*more):
    return lambda items: [*items, *more]


def less(item):
    return lambda items: [each for each in items if each != item]


@pytest.mark.parametrize(
    ("path", "change", "report"),
    [
        (EDITS, GONE, "POST /edits is gone"),
        (f"{EDITS}|responses|202", GONE, "POST /edits: status 202 is gone"),
        (f"{JOBS}|parameters", lambda old: [p for p in old if p["name"] != "kind"], "query kind is gone"),
        (f"{JOBS}|parameters|0|required", True, "is newly required"),
        ("paths|/edits/{id}/commit|post|requestBody|required", True, "a body is newly required"),
        ("paths|/edits/{id}/download|get|responses|200|content|text/csv", GONE, "text/csv is gone"),
        ("#Fact|properties|ref", GONE, "POST /edits body.facts[].ref is gone"),
        ("#Fact|required", plus("subject"), "facts[].subject is newly required"),
        ("#Fact|properties|subject", STRING, "subject: no longer takes every null"),
        ("#Fact|properties|prompt|maxLength", 50, "prompt: its maxLength is narrower"),
        ("#Fact|properties|target|enum", ["Rome"], "target: no longer takes every string"),
        ("#Registration|properties|name|pattern", "^[a-z]+$", "name: its pattern is narrower"),
        (f"{CHECKS}|rouge_l|minimum", 0.5, "rouge_l: its minimum is narrower"),
        (f"{CHECKS}|rouge_l|type", "integer", "rouge_l: no longer takes every number"),
        ("#RomeOptions|properties|layer", GONE, "body.options.layer is gone"),
        ("#EditRequest|properties|method|enum", less("rome"), "method: the value 'rome' is gone"),
        ("#Model|properties|status|enum", less("retired"), "200.status: the value 'retired' is gone"),
        ("#Revision|properties|digest", GONE, "200.items[].digest is gone"),
        ("#Revision|required", less("digest"), "digest is no longer sure"),
        ("#Revision|properties|digest", {"anyOf": [STRING, NULL]}, "digest: may now be null"),
        ("#Revision|properties|number|type", "number", "number: may now be number"),
        ("#LedgerEvidence|properties|match", GONE, "evidence[].match is gone"),
    ],
)
def test_a_break_of_the_api_is_reported(path, change, report):
    assert any(report in found for found in after("openapi", path, change))


@pytest.mark.parametrize(
    ("name", "path", "change"),
    [
        ("openapi", "paths|/new", {"get": {}}),
        ("openapi", f"{EDITS}|responses|201", {}),
        ("openapi", f"{JOBS}|parameters", plus({"in": "query", "name": "author", "schema": STRING})),
        ("openapi", "#Fact|properties|language", STRING),
        ("openapi", "#Fact|required", less("target")),
        ("openapi", f"{CHECKS}|rouge_l|maximum", 2),
        ("openapi", "#EditRequest|properties|method|enum", plus("grace")),
        ("openapi", "#Model|properties|status|enum", plus("paused")),
        ("openapi", "#Model|properties|head", {"type": "integer"}),
        (
            "openapi",
            "#Tag",
            lambda old: (
                old | {"properties": old["properties"] | {"by": STRING}, "required": [*old["required"], "by"]}
            ),
        ),
        ("commands", "factpatch edit|named|--quiet", "switch"),
        ("python", "factpatch.app.client.Client.wait|positional", plus("timeout")),
    ],
)
def test_an_addition_is_no_break(name, path, change):
    assert after(name, path, change) == []


@pytest.mark.parametrize(
    ("path", "change", "report"),
    [
        ("factpatch jobs cancel", GONE, "factpatch jobs cancel is gone"),
        ("factpatch log|named|-n", GONE, "factpatch log: -n is gone"),
        ("factpatch edit|named|--dry-run", "value", "factpatch edit: --dry-run was a switch, and is a value"),
        ("factpatch diff|required", plus("argument 2"), "factpatch diff: argument 2 is newly required"),
        ("FACTPATCH_DATA_DIR", GONE, "FACTPATCH_DATA_DIR is gone"),
    ],
)
def test_a_break_of_a_command_is_reported(path, change, report):
    assert after("commands", path, change) == [report]


def test_a_break_of_a_class_is_reported():
    class Old:
        def __init__(self, url, key=None):
            self.url = url

        def wait(self, job, watch=None): ...
        def cancel(self, id): ...
        def close(self): ...

    class New:
        def __init__(self, url, key): ...
        def wait(self, job, timeout=None, watch=None): ...
        def cancel(self, job): ...

    assert breaks.between("python", dict(members("C", Old)), dict(members("C", New))) == [
        "C.cancel: id is gone",
        "C.cancel: job is newly required",
        "C.cancel: the positional parameters have moved",
        "C.close is gone",
        "C.url is gone",
        "C.wait: the positional parameters have moved",
        "C: key is newly required",
    ]
