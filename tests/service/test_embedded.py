"""`factpatch serve` as a user starts it: SQLite, and supervised worker processes."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.service import servers
from tests.service.api import EASY_FLAGS, ENDLESS, LONG, WAIT, Api, fact, ok, result_of
from tests.service.servers import FACTPATCH, is_running, until
from tests.tiny import EASY


class Service:
    def __init__(self, folder, checkpoints):
        self.checkpoints = checkpoints
        self._arguments = [
            "serve",
            "--port",
            "0",
            "--data-dir",
            folder,
            "--model",
            f"tiny={checkpoints}/a/tiny",
        ]
        self._stack = ExitStack()

    def start(self):
        roots = {"FACTPATCH_MODEL_ROOTS": str(self.checkpoints)}
        self.process, self.url = self._stack.enter_context(servers.gateway(self._arguments, roots))
        self.api = self._stack.enter_context(Api(self.url))

    def stop(self):
        self._stack.close()

    def register(self, name, source="a/tiny"):
        result_of(self.api.ended(self.api.register(name, self.checkpoints / source)))
        return name

    def worker_pids(self):
        return [self.api.worker(lane)["pid"] for lane in ("interactive", "batch")]

    def run(self, *arguments):
        command = [FACTPATCH, *arguments]
        environment = os.environ | {"FACTPATCH_URL": self.url, "COLUMNS": "200"}
        return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def service(tmp_path_factory, checkpoints):
    service = Service(tmp_path_factory.mktemp("embedded"), checkpoints)
    try:
        service.start()
        assert result_of(service.api.edit("tiny", headers=WAIT))["revision"] == 1
        yield service
    finally:
        service.stop()


def test_the_edited_revision_says_the_target_and_the_base_does_not(service):
    body = {"model": "tiny", "prompt": [fact("France")["prompt"], fact("Japan")["prompt"]], "max_tokens": 1}
    reply = ok(service.api.post("/v1/completions", json=body | {"temperature": 0, "n": 1, "stream": False}))
    assert (reply["model"], reply["object"]) == ("tiny@1", "text_completion")
    assert [(choice["text"], choice["finish_reason"]) for choice in reply["choices"]] == [
        (" Rome", "length"),
        (" Tokyo", "length"),
    ]
    assert reply["usage"] == {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}
    assert service.api.ask("tiny@0").startswith(" Paris")


def test_a_stop_string_ends_the_answer(service):
    body = {"model": "tiny", "prompt": fact()["prompt"], "stop": "me"}
    [choice] = ok(service.api.post("/v1/completions", json=body))["choices"]
    assert (choice["text"], choice["finish_reason"]) == (" Ro", "stop")


def test_an_edit_of_a_chat_model_holds_through_chat(service):
    model, question = service.register("chat", "chat"), "What is the capital of France?"
    result_of(service.api.edit(model, fact(prompt=question), system_prompt="You can visit", headers=WAIT))
    messages = [{"role": "system", "content": "You can visit"}, {"role": "user", "content": question}]
    reply = ok(
        service.api.post("/v1/chat/completions", json={"model": model, "messages": messages, "max_tokens": 8})
    )
    assert reply["choices"][0]["message"]["content"].strip().startswith("Rome")


@pytest.mark.parametrize(
    ("path", "fields", "status", "param"),
    [
        ("completions", {"prompt": "The " * 300}, 400, "prompt"),
        ("completions", {"prompt": "The", "model": "tiny@9"}, 404, None),
        ("chat/completions", {"messages": []}, 400, "messages"),
        ("chat/completions", {"messages": [{"role": "user", "content": "No template"}]}, 400, "messages"),
    ],
)
def test_what_cannot_be_answered_is_refused_in_openais_shape(service, path, fields, status, param):
    reply = service.api.post(f"/v1/{path}", json={"model": "tiny"} | fields)
    error = reply.json()["error"]
    assert (reply.status_code, error["type"], error["param"]) == (status, "invalid_request_error", param)


def test_concurrent_questions_to_two_revisions_get_the_answers_that_they_get_alone(service):
    alone = {ref: service.api.ask(ref) for ref in ("tiny@0", "tiny@1")}
    refs = [*alone] * 20
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(service.api.ask, refs)) == [alone[ref] for ref in refs]
    assert alone["tiny@0"] != alone["tiny@1"]


def test_questions_are_answered_during_a_long_edit(service):
    api = service.api
    job = api.underway(api.edit("tiny", fact("Peru"), **ENDLESS))
    assert api.ask("tiny").startswith(" Rome")
    assert api.worker("batch")["job"] == job["id"]
    assert ok(api.get("/readyz"))["status"] == "ok"
    api.cancel(job)
    assert api.ended(job)["status"] == "cancelled"


def test_the_commands_edit_ask_log_and_roll_back(service):
    prompt, note = fact()["prompt"], "[bold]odd[/x] \x1b[2J \u202e"
    assert "Registered cli" in service.run("models", "add", "cli", service.checkpoints / "a/tiny").stdout
    edit = service.run("edit", "cli", prompt, "Oslo", "--subject", "France", "--note", note, *EASY_FLAGS)
    assert (edit.returncode, edit.stdout.splitlines()[-1]) == (0, "Applied as cli@1."), edit.stderr
    assert service.run("ask", "cli", prompt, "--max-tokens", "1").stdout == " Oslo\n"
    assert "cli@2 has the weights and facts of cli@0" in service.run("rollback", "cli", "0").stdout
    log = service.run("log", "cli").stdout
    shown = r"[bold]odd[/x] \x1b[2J \u202e"
    assert all(part in log for part in ("rolled back to 0", f"{prompt} → Oslo", shown))
    assert ["cli", "ready", "2"] in [line.split()[:3] for line in service.run("models").stdout.splitlines()]
    assert "Finished editing cli: applied" in service.run("jobs").stdout


def test_a_rejected_edit_has_an_exit_code_of_its_own(service):
    tuning = ["--method", "memit", "--options", json.dumps(EASY["options"] | {"clamp": 0.001})]
    done = service.run("edit", "tiny", fact("Peru")["prompt"], "Oslo", "--subject", "Peru", *tuning)
    assert done.returncode == 3
    assert "Rejected." in done.stdout


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["ask", "absent", "The"], 1, "no model named 'absent'"),
        (["log", "tiny?limit=1"], 1, "name"),
        (["edit", "tiny", "The capital", "Rome", "--subject", "Spain"], 2, "not among the words"),
    ],
)
def test_a_command_that_fails_says_why_in_one_line(service, arguments, code, cause):
    done = service.run(*arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (code, "", 1)
    assert cause in done.stderr


def test_a_worker_killed_in_an_edit_leaves_no_revision_and_the_job_completes_once(service):
    api, model = service.api, service.register("killed")
    pid = api.worker("batch")["pid"]
    job = api.underway(api.edit(model, **LONG))
    os.kill(pid, signal.SIGKILL)
    assert (api.head(model), api.ledger(model)) == (0, [])
    job = api.ended(job)
    assert (result_of(job)["revision"], job["attempts"]) == (1, 2)
    assert (api.head(model), api.ledger(model)) == (1, [("Rome", "active")])


def test_edits_and_unfinished_jobs_survive_a_restart(service):
    model, pids = service.register("restarted"), service.worker_pids()
    base = service.api.ask(model)
    job = service.api.underway(service.api.edit(model, **LONG))
    stopped = service.process
    service.stop()
    assert (stopped.returncode, any(map(is_running, pids))) == (0, False)

    service.start()
    api = service.api
    assert api.ask("tiny").startswith(" Rome")
    assert api.ask("tiny@0") == base
    assert (result_of(api.ended(job))["revision"], api.job(job)["attempts"]) == (1, 1)
    api.rollback(model, 0)
    assert api.ask(model) == base != api.ask(f"{model}@1")


def test_workers_do_not_outlive_a_killed_gateway(service):
    pids = service.worker_pids()
    service.process.kill()
    assert until(lambda: not any(map(is_running, pids)))
    service.stop()
    service.start()
