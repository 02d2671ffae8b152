"""What the gateway's image installs has no torch, and is enough to serve."""

import os
import re
import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.service import servers
from tests.service.api import Api, ok

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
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


def installed_with(requirements):
    """The names of these distributions, and of all that they need."""
    names, pending = set(), [Requirement(each) for each in requirements]
    while pending:
        wanted = pending.pop()
        if (name := canonicalize_name(wanted.name)) not in names or wanted.extras:
            names.add(name)
            for needed in map(Requirement, distribution(name).requires or ()):
                extras = wanted.extras or {""}
                if not needed.marker or any(needed.marker.evaluate({"extra": each}) for each in extras):
                    pending.append(needed)
    return names


def test_a_plain_install_has_all_that_the_gateway_has_and_only_it_has_torch():
    whole, gateway = installed_with(PROJECT["project"]["dependencies"]), installed_with(GATEWAY)
    assert gateway < whole
    assert {"torch", "transformers", "numpy"} <= whole - gateway
    locked = re.findall(r"^(.*)==", (ROOT / "requirements.lock").read_text(), re.MULTILINE)
    assert gateway <= set(map(canonicalize_name, locked))


def test_the_gateway_serves_with_only_its_own_packages(tmp_path, checkpoints):
    (packages := tmp_path / "packages").mkdir()
    installed = Path(sysconfig.get_path("purelib"))
    own = {path.name for path in installed.glob("*factpatch*")}
    theirs = {file.parts[0] for name in installed_with(GATEWAY) for file in distribution(name).files}
    for name in (own | theirs) - {"..", "__pycache__"}:
        (packages / name).symlink_to(installed / name)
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
