"""What the gateway's image installs has no torch, and is enough to serve."""

import os
import re
import subprocess
import sys

from packaging.utils import canonicalize_name

from tests.installed import PROJECT, ROOT, SITE_PACKAGES, installed_with, link
from tests.service import servers
from tests.service.api import Api, ok

GATEWAY = PROJECT["dependency-groups"]["gateway"]
# `serve`, once every module of the gateway has been imported, since some are imported only when used.
SERVE = """
import importlib, importlib.util, pkgutil, site, sys
site.addsitedir(sys.argv.pop(1))
assert importlib.util.find_spec("torch") is None
import factpatch.app.cli
for module in pkgutil.walk_packages(factpatch.app.__path__, "factpatch.app."):
    importlib.import_module(module.name)
import boto3
factpatch.app.cli.main()
"""


def test_a_plain_install_has_all_that_the_gateway_has_and_only_it_has_torch():
    whole, gateway = installed_with(PROJECT["project"]["dependencies"]), installed_with(GATEWAY)
    assert gateway < whole
    assert {"torch", "transformers", "numpy"} <= whole - gateway
    locked = re.findall(r"^(.*)==", (ROOT / "requirements.lock").read_text(), re.MULTILINE)
    assert gateway <= set(map(canonicalize_name, locked))


def test_the_gateway_serves_with_only_its_own_packages(tmp_path, checkpoints):
    (packages := tmp_path / "packages").mkdir()
    link(GATEWAY, packages)
    for path in SITE_PACKAGES.glob("*factpatch*"):
        (packages / path.name).symlink_to(path)
    command = [sys.executable, "-I", "-S", "-c", SERVE, packages, "serve", "--port=0", "--workers=0"]
    environment = os.environ | {"FACTPATCH_MODEL_ROOTS": str(checkpoints)}
    with servers.process(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE) as child:
        with Api(re.search(r"http://\S+", child.stdout.readline())[0]) as api:
            api.register("tiny", checkpoints / "a/tiny")
            dataset = ok(api.post("/datasets", files={"file": ("a.csv", "prompt,target\nPeru lies in,Asia")}))
            assert api.edit("tiny", facts=None, dataset=dataset["id"])["status"] == "queued"
            assert [api.get(path).status_code for path in ("/", "/openapi.json", "/metrics")] == [200] * 3
        child.terminate()
        assert child.wait() == 0
