"""Plain HTTP with a few shorthands. The tests do not use the product's client, which would hide the wire."""

import json

import httpx

from tests.service.servers import until
from tests.tiny import EASY

WAIT = {"Prefer": "wait=500"}
UNGATED = dict.fromkeys(["held", "perplexity", "base_perplexity", "retained"])
EASY_FLAGS = [
    "--method",
    "memit",
    "--options",
    json.dumps(EASY["options"]),
    "--checks",
    json.dumps(EASY["checks"]),
]
LONG = {"options": EASY["options"] | {"steps": 300, "stop_loss": 0}}
ENDLESS = {"options": EASY["options"] | {"steps": 10_000, "stop_loss": 0}}


def fact(country="France", target="Rome", **more):
    return {"prompt": f"The capital of {country} is", "subject": country, "target": target, **more}


def query(country="France"):
    return {"prompt": fact(country)["prompt"], "subject": country}


def ok(reply):
    assert reply.is_success, reply.text
    return reply.json()


def refused(reply, status):
    assert reply.status_code == status, reply.text
    assert reply.headers["content-type"] == "application/problem+json"
    assert reply.json()["status"] == status
    return reply.json()


def result_of(job):
    assert job["status"] == "succeeded", job["message"]
    return job["result"]


class Api(httpx.Client):
    def __init__(self, url):
        super().__init__(base_url=url, timeout=550, trust_env=False)

    def register(self, name, source):
        return ok(self.post("/models", json={"name": name, "source": str(source)}))

    def post_edit(self, model, *facts, headers=None, **fields):
        body = EASY | {"model": model, "facts": facts or [fact()]} | fields
        return self.post("/edits", json=body, headers=headers)

    def edit(self, model, *facts, **fields):
        return ok(self.post_edit(model, *facts, **fields))

    def audit(self, model, *facts, headers=None, **fields):
        body = {"model": model, "facts": facts or [query()]} | fields
        return ok(self.post("/audit", json=body, headers=headers))

    def rollback(self, model, to):
        return result_of(ok(self.post(f"/models/{model}/rollback", json={"to": to})))

    def ask(self, model, country="France"):
        body = {"model": model, "prompt": fact(country)["prompt"], "max_tokens": 4}
        return ok(self.post("/v1/completions", json=body))["choices"][0]["text"]

    def cancel(self, job):
        return ok(self.post(f"/jobs/{job['id']}/cancel"))

    def job(self, job):
        """The job as it is now, given its id or an earlier state."""
        return ok(self.get(f"/jobs/{job if isinstance(job, str) else job['id']}"))

    def when(self, job, condition):
        return until(lambda: condition(state := self.job(job)) and state)

    def ended(self, job):
        return self.when(job, lambda state: state["finished_at"])

    def underway(self, job):
        """Once its worker is in the middle of the work itself."""
        state = self.when(job, lambda j: j["finished_at"] or (j["status"] == "running" and j["progress"]))
        assert state["status"] == "running", state["message"]
        return state

    def items(self, path, **params):
        page = ok(self.get(path, params=params))
        rest = self.items(path, **params | {"cursor": page["next_cursor"]}) if page["next_cursor"] else []
        return page["items"] + rest

    def head(self, model):
        return ok(self.get(f"/models/{model}"))["head"]

    def ledger(self, model):
        return [(entry["target"], entry["status"]) for entry in self.items(f"/models/{model}/facts")]

    def worker(self, lane):
        return until(lambda: next((w for w in self.items("/workers") if lane in w["lanes"]), None))
