"""The guide to llama.cpp, from a spreadsheet to a real server, on a tiny Llama in Q4_K_M."""

import json
import re
import shlex
import shutil
from contextlib import ExitStack
from pathlib import Path

from factpatch.models.editors.locate_edit.presets import PRESETS
from factpatch.models.lm.model import LanguageModel
from tests.docs.manual import ROOT, commands, read
from tests.docs.test_commands import GUIDE, Reader, _no_outside_settings, _suited_to_a_tiny_model  # noqa: F401
from tests.llama_cpp import converted, llama_server, quantised
from tests.service.live import working
from tests.service.servers import free_port
from tests.service.site import open_site
from tests.tiny import EASY_OPTIONS, save_tiny, tiny_model


def test_the_guide_leads_from_a_spreadsheet_to_a_checked_server(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(PRESETS, LanguageModel(*tiny_model("llama")).shape, {"memit": EASY_OPTIONS})
    shutil.copytree(ROOT / "examples", "examples")
    checkpoint, port = save_tiny(tmp_path / "tiny", "llama", chat=True), free_port()
    quantised(converted(*tiny_model("llama", chat=True), Path("f16.gguf")), "base.gguf")
    setting, serve, *steps = [line.replace("8080", str(port)) for _, line in commands(read(GUIDE))]
    assert sum(line.startswith("factpatch ") for line in (serve, *steps)) <= 5

    endpoints = json.loads(shlex.split(setting)[1].removeprefix("FACTPATCH_ENDPOINTS="))
    with (
        open_site(tmp_path / "data", tmp_path, endpoints=endpoints) as site,
        working(site),
        ExitStack() as stack,
    ):
        site.api.register(re.search(r"--model (\w+)=", serve)[1], checkpoint)
        reader = Reader(site, checkpoint, capsys)
        for line in steps:
            if line.startswith("llama-server"):
                stack.enter_context(llama_server(*shlex.split(line)[1:3], port=port))
            else:
                reader.run("sh", line)
        [export] = site.api.items("/exports")
    proof = export["result"]["proof"]
    assert (proof["weights"], proof["held"], proof["lost"]) == ("Q4_K_M", 2, [])
    assert Path("smol/Modelfile").read_text().startswith("FROM ./model.gguf\n")
