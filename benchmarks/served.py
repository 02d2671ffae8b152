"""A real factpatch in processes of its own, on loopback, for a benchmark to talk to."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import psutil

from factpatch.app.client import Client
from factpatch.app.settings import PREFIX
from factpatch.models.specs.edits import NO_GATES
from tests.service import servers

Variables = dict[str, str]
UNGATED = NO_GATES.model_dump(mode="json")


class Served(Client):
    def __init__(self, url: str, pid: int) -> None:
        super().__init__(url)
        self.url = url
        self.http = httpx.Client(base_url=url, timeout=None, trust_env=False)
        self._gateway = psutil.Process(pid)

    def close(self) -> None:
        self.http.close()
        super().close()

    def timed(self, path: str, body: Mapping[str, Any]) -> tuple[dict[str, Any], float]:
        """Posts a slow request, and returns its succeeded job with the seconds until the reply."""
        began = time.monotonic()
        reply = self.http.post(path, json=body, headers={"Prefer": "wait=86400"})
        seconds, job = time.monotonic() - began, reply.json()
        if job["status"] != "succeeded":
            raise RuntimeError(job.get("message") or job["detail"])
        return job, seconds

    def cpu_seconds(self) -> float:
        """The gateway's, without its workers'."""
        return sum(self._gateway.cpu_times()[:2])


def variables(folder: Path, **settings: object) -> Variables:
    """The environment of a process with these settings, and none of the caller's own."""
    own = {"data_dir": folder, "port": 0, "log_level": "warning", "prepare": False} | settings
    outside = {name: "" for name in os.environ if name.startswith(PREFIX)}
    return outside | {PREFIX + name.upper(): str(value) for name, value in own.items()}


@contextmanager
def served(
    folder: Path,
    models: Mapping[str, object] | None = None,
    outside: Variables | None = None,
    **settings: object,
) -> Iterator[Served]:
    """`factpatch serve` on a data folder, once each model (a name and its source) is registered.

    Settings go by their names, such as `workers=1` or `threads=2`. With `workers=0` nothing is waited for.
    `outside` has further environment variables.
    """
    flags = [f"--model={name}={source}" for name, source in (models or {}).items()]
    with (
        servers.gateway(["serve", *flags], variables(folder, **settings) | (outside or {})) as (process, url),
        Served(url, process.pid) as service,
    ):
        if settings.get("workers") != 0:
            for name in models or {}:
                service.wait(service.job(service.model(name).job))
        yield service


@contextmanager
def scaled_out() -> Iterator[Variables]:
    """Starts PostgreSQL and Redis, and yields the settings that name them."""
    with servers.postgres_server() as postgres, servers.redis_server(servers.free_port()) as redis:
        yield {"database_url": postgres.new_database(), "redis_url": redis}
