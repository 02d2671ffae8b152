"""A seeded stream of jobs, sent as a careful client sends them, while faults strike the cluster."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import httpx

from tests.service.api import UNGATED, fact, ok, result_of
from tests.service.cluster import FAULTS
from tests.service.servers import until
from tests.tiny import EASY, KNOWN

MODELS = ["first", "second", "third"]
COUNTRIES = [subject for subject in KNOWN if subject != "Tower"]
_KINDS = {"edit": 12, "preview": 2, "revert": 2, "rollback": 1, "export": 1, "cancelled edit": 1}
_MOST_UNFINISHED = 5
_PATIENCE_SECONDS = 120


@dataclass
class Record:
    """What the client knows."""

    accepted: dict[str, str] = field(default_factory=dict)
    """Each job's id, by its idempotency key."""
    seen: dict[str, dict] = field(default_factory=dict)
    """Each job as it was first seen to have ended."""
    served: dict[tuple[str, str], str] = field(default_factory=dict)
    """The workers' answers, by revision and country."""
    faults: Counter = field(default_factory=Counter)
    caught: Counter = field(default_factory=Counter)
    """The faults that struck while a job ran."""
    retries: int = 0


class Client:
    def __init__(self, cluster, http, rng):
        self.record = Record()
        self._cluster, self._http, self._rng = cluster, http, rng
        self._routing = random.Random(0)

    def send(self, method, path, **options):
        """To either gateway, until one answers. Only 503 and a broken connection are tried again."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            try:
                reply = self._http.request(method, self._routing.choice(self._cluster.urls) + path, **options)
                if reply.status_code != 503:
                    assert not reply.is_server_error, f"{method} {path}: {reply.text}"
                    return reply
            except httpx.TransportError:
                pass
            self.record.retries += 1
            time.sleep(0.1)
        raise AssertionError(f"No gateway answered {method} {path}")

    def submit(self, path, body):
        key = f"request-{len(self.record.accepted)}"
        reply = self.send("POST", path, json=body, headers={"Idempotency-Key": key})
        # The edit that a revert names may have been undone already.
        if reply.status_code == 409 and path.endswith("/revert"):
            return None
        self.record.accepted[key] = id = ok(reply)["id"]
        return id

    def achieve(self, path, body):
        """On a machine that is busy enough, leases this short end with no fault at all."""
        for _ in range(3):
            id = self.submit(path, body)
            self.wait(0)
            if not (job := self.record.seen[id])["error"]:
                break
        result_of(job)

    def submit_any(self):
        rng, model = self._rng, self._rng.choice(MODELS)
        [kind] = rng.choices(list(_KINDS), list(_KINDS.values()))
        applied = [
            job
            for job in self.record.seen.values()
            if (job["model"], job["kind"]) == (model, "edit") and (job["result"] or {}).get("revision")
        ]
        past = applied[-3:][int(rng.random() * len(applied[-3:]))] if applied else None
        if kind == "revert" and past:
            self.submit(f"/edits/{past['id']}/revert", {"checks": UNGATED})
        elif kind == "rollback" and past:
            self.submit(f"/models/{model}/rollback", {"to": past["result"]["parent"]})
        elif kind == "export" and past:
            self.submit("/exports", {"model": f"{model}@{past['result']['revision']}", "format": "bundle"})
        else:
            countries = rng.sample(COUNTRIES, rng.randint(1, 2))
            facts = [
                fact(each, rng.choice(sorted(set(KNOWN.values()) - {KNOWN[each]}))) for each in countries
            ]
            asked = {"model": model, "facts": facts, "dry_run": kind == "preview"}
            id = self.submit("/edits", EASY | asked | {"checks": UNGATED | {"held": 0.5}})
            if kind == "cancelled edit":
                self.send("POST", f"/jobs/{id}/cancel")

    def ask(self, model, country):
        body = {"model": model, "prompt": fact(country)["prompt"], "max_tokens": 1}
        reply = ok(self.send("POST", "/v1/completions", json=body))
        self.record.served[reply["model"], country] = reply["choices"][0]["text"]

    def wait(self, most_unfinished):
        """Gives up, and leaves the jobs to the checks, if none ends for a long time."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (
            len(unfinished := set(self.record.accepted.values()) - self.record.seen.keys()) > most_unfinished
        ):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.2)
            for id in unfinished:
                if (job := ok(self.send("GET", f"/jobs/{id}")))["finished_at"]:
                    self.record.seen[id] = job
                    deadline = time.monotonic() + _PATIENCE_SECONDS
        return True


def run(cluster, checkpoint, *, jobs, rounds, seed):
    """Each kind of fault strikes `rounds` times. More than `jobs` are sent if the faults take longer.

    The seed fixes the faults and their order. Where exactly each one strikes is up to the scheduler.
    """
    rng, ending = random.Random(seed), []
    faults = [fault for _ in range(rounds) for fault in rng.sample(FAULTS, len(FAULTS))]
    with httpx.Client(timeout=20, trust_env=False) as http, ThreadPoolExecutor(1) as pool:
        client = Client(cluster, http, random.Random(seed))
        record = client.record
        for model in MODELS:
            client.achieve("/models", {"name": model, "source": str(checkpoint)})
        # It waits for the statistics, which would otherwise take all the first faults.
        client.achieve("/edits", EASY | {"model": MODELS[0], "facts": [fact()]})

        def strike():
            for done, fault in enumerate(faults):
                due = jobs * done / len(faults)
                until(lambda due=due: ending or len(record.accepted) >= due)
                if not ending:
                    record.caught[fault.__name__] += fault(cluster, rng)
                    record.faults[fault.__name__] += 1

        striking, asking = pool.submit(strike), random.Random(seed)
        try:
            while (len(record.accepted) < jobs or not striking.done()) and client.wait(_MOST_UNFINISHED - 1):
                client.submit_any()
                if len(record.accepted) % 4 == 0:
                    client.ask(asking.choice(MODELS), asking.choice(COUNTRIES))
        finally:
            ending.append(True)
        striking.result()
        client.wait(0)
        for model in MODELS:
            for country in COUNTRIES:
                client.ask(model, country)
    return record
