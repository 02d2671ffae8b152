"""What the commands refuse to start with, and what they do not import."""

import os
import socket
import subprocess
import sys

import pytest

from factpatch.app.errors import Conflict
from factpatch.app.service import running
from factpatch.app.settings import Settings
from tests.service.api import Api, ok, refused
from tests.service.servers import FACTPATCH, free_port


def run(folder, *arguments, **variables):
    environment = os.environ | {f"FACTPATCH_{name.upper()}": value for name, value in variables.items()}
    return subprocess.run(
        [FACTPATCH, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        (["serve", "--host", "0.0.0.0"], {}, "FACTPATCH_ALLOW_UNAUTHENTICATED"),
        (["serve", "--model", "gpt2"], {}, "NAME=SOURCE"),
        (["worker"], {"dtype": "int8"}, "bfloat16"),
        (["migrate"], {"database_url": "mysql://x"}, "postgresql://"),
        (["migrate"], {"artifacts_url": "gs://bucket"}, "s3://BUCKET"),
    ],
)
def test_a_bad_setting_is_refused_with_the_remedy(tmp_path, arguments, variables, cause):
    done = run(tmp_path, *arguments, **variables)
    assert done.returncode != 0
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Cannot listen on 127.0.0.1:{port}" in run(tmp_path, "serve", "--port", str(port)).stderr


def test_a_command_says_when_no_service_answers(tmp_path):
    assert "factpatch serve" in run(tmp_path, "models", url=f"http://127.0.0.1:{free_port()}").stderr


def test_a_worker_reads_the_settings_that_it_was_started_with(tmp_path, monkeypatch):
    settings = Settings(data_dir=tmp_path, model_roots=[tmp_path / "a, b"], lanes="batch", threads=3)
    for name, value in settings.environment().items():
        monkeypatch.setenv(name, value)
    assert Settings() == settings


def test_a_name_given_at_start_cannot_change_its_source(tmp_path, checkpoints):
    def start(source):
        settings = Settings(data_dir=tmp_path, port=0, workers=0, model=[f"tiny={checkpoints / source}"])
        with running(settings) as url, Api(url) as api:
            return api.items("/jobs")

    assert start("a/tiny") == start("a/tiny") != []
    with pytest.raises(Conflict, match="a/tiny"):
        start("b/tiny")


def test_a_gateway_with_no_workers_is_alive_but_not_ready(tmp_path):
    settings = Settings(data_dir=tmp_path, port=0, workers=0, allowed_hosts=["Models.Example"])
    with running(settings) as url, Api(url) as api:
        assert ok(api.get("/healthz", headers={"Host": "models.example:443"}))["status"] == "ok"
        assert "No worker serves the batch lane" in refused(api.get("/readyz"), 503)["detail"]


@pytest.mark.parametrize(
    ("module", "heavy"),
    [("cli", {"torch", "transformers", "fastapi", "sqlalchemy"}), ("service", {"torch", "transformers"})],
)
def test_heavy_libraries_are_not_imported(module, heavy):
    script = f"import sys, factpatch.app.{module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert heavy.isdisjoint(loaded.split())
