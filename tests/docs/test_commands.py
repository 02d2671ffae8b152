"""Each page's commands, in order, against a new service that has a tiny model as `gpt2`.

A command must exit with 0, unless its comment says `exits with N`. `prints WORD` is checked too. `ID` stands
for the last id that was printed.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from factpatch.models.editors.locate_edit.presets import PRESETS
from factpatch.models.lm.model import LanguageModel
from factpatch.models.specs.options import AutoOptions, Options
from factpatch.models.verify import gates
from tests.docs.manual import PAGES, ROOT, commands, read
from tests.service.api import result_of
from tests.service.conftest import _no_outside_settings, _short_audits  # noqa: F401
from tests.service.live import working
from tests.service.site import open_site
from tests.tiny import EASY_OPTIONS, save_tiny, tiny_model

GUIDE = ROOT / "docs/llama-cpp.md"
"""It needs a second server, so it has a test of its own."""
NOT_RUN = {
    r"^make (demo|lint|test)\b": ".ci/run lints and tests, and runs the demo on GPT-2",
    r"^(make run|factpatch (serve|worker))\b": "they never return; test_embedded and test_compose start them",
    r"\bdocker compose\b": "CI has no Docker; test_compose runs the file's commands as plain processes",
    r"^python -m benchmarks\.": "they need the public data sets, and rewrite the page",
}


def to_run(page):
    return [
        (language, source)
        for language, source in commands(read(page))
        if language != "sh" or not any(re.search(pattern, source) for pattern in NOT_RUN)
    ]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("checkpoints") / "tiny")


@pytest.fixture(scope="module", autouse=True)
def _suited_to_a_tiny_model():
    """It has no perplexity to protect. A preset, as GPT-2 has, saves its calibration."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gates, "perplexity", lambda lm, text: 1.0)
        preset = {"memit": EASY_OPTIONS, "rome": EASY_OPTIONS | {"layers": [1]}}
        patch.setitem(PRESETS, LanguageModel(*tiny_model()).shape, preset)
        yield


@pytest.fixture(scope="module", autouse=True)
def _auto_takes_memit():
    """A tiny model is too narrow for the precise editor's facts to carry to the pages' other wordings."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(AutoOptions, "editor_for", Options.editor_for)
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory, checkpoint):
    """A data folder in which `gpt2` is unedited, and what a first edit and audit wait for is built."""
    folder = tmp_path_factory.mktemp("data")
    with open_site(folder, checkpoint.parent) as site:
        site.api.register("gpt2", checkpoint)
        site.work()
        result_of(site.finish(site.api.edit("gpt2", method="auto", options={}, checks={}, dry_run=True)))
        result_of(site.finish(site.api.audit("gpt2")))
    return folder


class Reader:
    """Someone who follows a page, in a checkout of their own."""

    def __init__(self, site, checkpoint, capsys):
        self._capsys, self._names, self._id = capsys, {}, "ID"
        self._address = str(site.api.base_url).removeprefix("http://").rstrip("/")
        self._stand_ins = {
            r"127\.0\.0\.1:8000": self._address,
            r"openai-community/[\w-]+": str(checkpoint),
            r"--minutes \d+": "--minutes 0.02",
        }
        self._environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "FACTPATCH_URL": f"http://{self._address}",
            "HF_HUB_OFFLINE": "1",
        }

    def run(self, language, source):
        for written, actual in (self._stand_ins | {r"\bID\b": self._id}).items():
            source = re.sub(written, actual, source)
        hosts = set(re.findall(r"(?:://|\bcurl (?:-\S+ )*(?!http))([\w.:-]+)", source))
        assert hosts <= {self._address}, f"write the service's address as 127.0.0.1:8000 in: {source}"
        assert language in ("sh", "python"), f"mark this block as sh, python, json or text: {source}"
        output = self._shell(source) if language == "sh" else self._python(source)
        for word in re.findall(r"# prints (\S+)", source):
            assert word in output, f"{source}\n{output}"
        self._id = [self._id, *re.findall(r"\b[0-9a-f]{32}\b", output)][-1]

    def _shell(self, line):
        done = subprocess.run(["bash", "-c", line], env=self._environment, capture_output=True, text=True)
        stated = re.search(r"# exits with (\d+)", line)
        assert done.returncode == (int(stated[1]) if stated else 0), f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout

    def _python(self, source):
        self._capsys.readouterr()
        exec(source, self._names)
        return self._capsys.readouterr().out


@pytest.fixture
def reader(data, checkpoint, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    Path(".venv").symlink_to(sys.prefix)
    folder = shutil.copytree(data, tmp_path / "factpatch-data")
    with open_site(folder, checkpoint.parent) as site, working(site):
        yield Reader(site, checkpoint, capsys)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != GUIDE and to_run(page)], ids=lambda page: page.name
)
def test_a_page_can_be_followed(reader, page):
    for command in to_run(page):
        reader.run(*command)


def test_a_wrong_page_fails(reader):
    for block, cause in {
        "```sh\nfactpatch ask gpt2 --no-such-flag\n```": "No such option",
        "```sh\necho Paris  # prints Rome\n```": "Paris",
        "```sh\ntrue  # exits with 5\n```": "true",
        "```bash\ntrue\n```": "mark this block",
        "```\ntrue\n```": "mark this block",
        "```sh\necho http://localhost:8000\n```": "the service's address",
    }.items():
        [command] = commands(block)
        with pytest.raises(AssertionError, match=cause):
            reader.run(*command)


@pytest.mark.parametrize("pattern", NOT_RUN)
def test_every_exception_is_needed(pattern):
    assert any(re.search(pattern, source) for page in PAGES for _, source in commands(read(page)))
