"""docker-compose.yml's commands and settings as plain processes, on real PostgreSQL and Redis."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest
import redis
import rq
import yaml

from tests.service import servers
from tests.service.api import ENDLESS, LONG, WAIT, Api, fact, refused, result_of
from tests.service.servers import FACTPATCH, until

COMPOSE = (Path(__file__).parents[2] / "docker-compose.yml").read_text()
SERVICES = yaml.safe_load(COMPOSE)["services"]
PASSWORD = "chosen"


class Deployment:
    def __init__(self, stack, folder, checkpoints, postgres):
        self._stack, self._redis_port = stack, servers.free_port()
        # What the containers' network and volumes would provide.
        self._local = {
            "postgres:5432": f"127.0.0.1:{postgres.port}",
            "redis:6379": f"127.0.0.1:{self._redis_port}",
            "0.0.0.0": "127.0.0.1",
            "8000": "0",
            "/data": str(folder),
            "/checkpoints": str(checkpoints),
        }
        self._redis = stack.enter_context(ExitStack())
        self.start_redis()
        arguments, environment = self._launch("migrate")
        subprocess.run([FACTPATCH, *arguments], env=os.environ | environment, check=True)
        key = self.run("migrate", FACTPATCH, "keys", "add", "admin", "--scopes", "admin").stdout.strip()
        self.workers = {lane: self.start_worker(lane) for lane in ("interactive", "batch")}
        _, url = stack.enter_context(servers.gateway(*self._launch("gateway")))
        self.api = stack.enter_context(Api(url))
        self.api.headers["Authorization"] = f"Bearer {key}"

    def run(self, service, *command):
        return subprocess.run(
            command, env=os.environ | self._launch(service)[1], capture_output=True, text=True
        )

    def start_redis(self):
        url = self._redis.enter_context(servers.redis_server(self._redis_port))
        redis.Redis.from_url(url).config_set("requirepass", PASSWORD)
        self.redis = redis.Redis.from_url(url, password=PASSWORD)

    def stop_redis(self):
        self._redis.close()

    def start_worker(self, lane):
        arguments, environment = self._launch(f"{lane}-worker")
        return self._stack.enter_context(
            servers.process([FACTPATCH, *arguments], env=os.environ | environment)
        )

    def _launch(self, name):
        def localise(text):
            text = re.sub(r"\$\{\w+_PASSWORD:\?.*?\}", PASSWORD, text)
            return re.sub("|".join(map(re.escape, self._local)), lambda found: self._local[found[0]], text)

        service = SERVICES[name]
        environment = {key: localise(value) for key, value in service["environment"].items() if value}
        own = {"FACTPATCH_LEASE_SECONDS": "6"}
        return [localise(argument) for argument in service["command"]], environment | own


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, checkpoints, postgres):
    postgres.new_database("factpatch")
    with ExitStack() as stack:
        deployment = Deployment(stack, tmp_path_factory.mktemp("compose"), checkpoints, postgres)
        until(lambda: deployment.api.get("/readyz").is_success)
        yield deployment


@pytest.fixture
def model(deployment, checkpoints, request):
    name = request.node.name[:60]
    result_of(deployment.api.ended(deployment.api.register(name, checkpoints / "a/tiny")))
    return name


def test_only_the_gateway_is_published_and_only_on_loopback():
    published = {name: service["ports"] for name, service in SERVICES.items() if "ports" in service}
    assert published == {"gateway": ["127.0.0.1:8000:8000"]}


def test_no_password_has_a_default_and_no_setting_opens_the_gateway():
    assert set(re.findall(r"\$\{(\w*PASSWORD..)", COMPOSE)) == {"POSTGRES_PASSWORD:?", "REDIS_PASSWORD:?"}
    assert "ALLOW_UNAUTHENTICATED" not in COMPOSE


def test_every_lasting_service_has_a_health_check_and_only_the_gpu_profile_needs_a_gpu():
    assert [name for name, service in SERVICES.items() if "healthcheck" not in service] == ["migrate"]
    for name, service in SERVICES.items():
        assert (
            (service.get("profiles") == ["gpu"]) == ("gpu" in str(service.get("deploy"))) == ("gpu" in name)
        )


def test_the_health_checks_pass(deployment):
    programs = {"python": sys.executable, "factpatch": FACTPATCH}
    for name in ("gateway", "batch-worker"):
        _, program, *arguments = SERVICES[name]["healthcheck"]["test"]
        local = [each.replace(":8000", f":{deployment.api.base_url.port}") for each in arguments]
        done = deployment.run(name, programs[program], *local)
        assert done.returncode == 0, done.stderr


def test_a_completion_is_answered_during_a_long_edit(deployment, model):
    api = deployment.api
    result_of(api.edit(model, headers=WAIT))
    job = api.underway(api.edit(model, fact("Peru"), **ENDLESS))
    assert api.ask(model).startswith(" Rome")
    assert api.cancel(job)["status"] == "running"


def test_an_edit_is_made_asked_and_rolled_back(deployment, model):
    api = deployment.api
    base = api.ask(model)
    assert result_of(api.edit(model, headers=WAIT))["revision"] == 1
    assert api.ask(model).startswith(" Rome")
    api.rollback(model, 0)
    assert api.ask(model) == base
    assert {worker.queue_names()[0] for worker in rq.Worker.all(deployment.redis)} == {"interactive", "batch"}


def test_a_workers_private_address_needs_its_token(deployment, postgres):
    with psycopg.connect(postgres.url("factpatch")) as connection:
        [(address, token)] = connection.execute(
            "SELECT address, token FROM workers WHERE address IS NOT NULL"
        )
    question = {"model": "any", "revision": 0, "prompts": ["The"], "sampling": {"max_tokens": 1}}
    with Api(address) as worker:
        assert (
            worker.post("/complete", json=question, headers={"Authorization": "Bearer no"}).status_code == 401
        )
    assert token not in deployment.api.get("/workers").text


def test_a_job_accepted_while_redis_is_down_runs_when_it_is_back(deployment, model):
    api = deployment.api
    deployment.stop_redis()
    job = api.edit(model)
    assert "Redis" in refused(api.get("/readyz"), 503)["detail"]
    deployment.start_redis()
    assert result_of(api.ended(job))["revision"] == 1


def test_dropped_database_connections_do_not_lose_a_running_edit(deployment, model, postgres):
    api = deployment.api
    job = api.underway(api.edit(model, **LONG))
    postgres.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'factpatch'")
    assert (result_of(api.ended(job))["revision"], api.head(model)) == (1, 1)


def test_the_edit_of_a_frozen_worker_is_done_once_by_another(deployment, model):
    api, frozen = deployment.api, deployment.workers["batch"]
    job = api.underway(api.edit(model, **LONG))
    frozen.send_signal(signal.SIGSTOP)
    try:
        successor = deployment.start_worker("batch")
        job = api.ended(job)
    finally:
        frozen.send_signal(signal.SIGCONT)
    assert (result_of(job)["revision"], job["attempts"]) == (1, 2)

    successor.terminate()
    assert successor.wait() == 0
    assert result_of(api.edit(model, fact("Peru", "Oslo"), headers=WAIT))["revision"] == 2
    assert api.ledger(model) == [("Rome", "active"), ("Oslo", "active")]
