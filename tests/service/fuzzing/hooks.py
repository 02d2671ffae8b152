"""Loaded by schemathesis. It puts real ids into most generated requests, and notes each reply's status."""

import json
import os
import random
import re
from pathlib import Path

import schemathesis

FOLDER = Path(os.environ["FUZZ_FOLDER"])
ROWS = json.loads((FOLDER / "rows.json").read_text())
# With no workers, these are the right answers.
UNSERVED = {"complete": "no-worker", "chat": "no-worker", "respond": "no-worker", "is_ready": "not-ready"}
# schemathesis reuses what it has seen in replies. It must not retire the models, or follow a queued job.
SEEN = re.compile(r"[0-9a-f]{32}|m[0-9a-f]{8}|live")

_random = random.Random(0)
_called = set()


def _name(case):
    return case.operation.definition.raw["operationId"]


def _real(case):
    values = ROWS["*"] | {"id": ROWS["ids"].get(case.path.split("/")[1])} | ROWS.get(_name(case), {})
    return values | ({"file": Path(values["file"]).read_bytes()} if "file" in values else {})


def _example(case, real):
    """A request that the operation accepts, so that every reply's schema is checked at least once."""
    case.path_parameters = {name: real[name] for name in re.findall("{(.*?)}", case.path)}
    case.query, case.headers = {}, {"Authorization": case.headers["Authorization"]}
    for media_type, content in (
        case.operation.definition.raw.get("requestBody", {}).get("content", {}).items()
    ):
        schemas = case.operation.schema.raw_schema["components"]["schemas"]
        schema = schemas[content["schema"]["$ref"].rpartition("/")[2]]
        fields = schema["examples"][0] if "examples" in schema else dict.fromkeys(ROWS[_name(case)])
        case.media_type = media_type
        case.body = {name: real.get(name, value) for name, value in fields.items()}


def _repair(case):
    """Meets the rules that a schema cannot state, without which few generated jobs would be accepted."""
    body = case.body
    for name in ("If-Match", "Idempotency-Key"):
        case.headers.pop(name, None)
    if isinstance(facts := body.get("facts"), list) and facts:
        for name in ("dataset", "facts_from", "endpoint", "judge", "corpus", "choices"):
            body.pop(name, None)
        for fact in filter(lambda each: isinstance(each, dict), facts):
            for name in {"prompt", "target"}.intersection(fact):
                fact[name] = f"{fact[name]} {_random.random()}".replace("\0", "")
            fact.pop("subject", None)
    if _name(case) == "register_model":
        body["name"] = f"new{_random.random()}"
    if _random.random() < 0.5:
        body.pop("options", None)


@schemathesis.hook
def before_call(context, case, kwargs):
    real = _real(case)
    if _name(case) not in _called and case.method.upper() == case.operation.method.upper():
        _called.add(_name(case))
        _example(case, real)
        return
    for fields in (case.path_parameters, case.query, case.body):
        for name, value in fields.items() if isinstance(fields, dict) else ():
            if name in real and value is not None and (SEEN.match(str(value)) or _random.random() < 0.8):
                fields[name] = real[name]
    if isinstance(case.body, dict) and _random.random() < 0.6:
        _repair(case)


@schemathesis.hook
def after_call(context, case, response):
    code = None
    if response.status_code >= 500:
        code = (body := response.json()).get("error", body)["code"]
    status = "unserved" if code and code == UNSERVED.get(_name(case)) else response.status_code
    with (FOLDER / "replies.jsonl").open("a") as file:
        print(json.dumps([_name(case), status]), file=file)


@schemathesis.check
def no_server_error(context, response, case):
    if response.status_code >= 500:
        body = response.json()
        assert body.get("error", body)["code"] == UNSERVED.get(_name(case)), f"Status {response.status_code}"
