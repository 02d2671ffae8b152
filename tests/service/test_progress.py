"""What a running job says of its step, the step within it, and the time left."""

import pytest

from factpatch.app.cli import following
from factpatch.app.client import Client
from factpatch.models.progress import within
from factpatch.workers.attempt import Attempt
from factpatch.workers.pace import Pace
from tests.service.site import on_sqlite


def test_a_stage_moves_within_its_first_step_and_never_moves_back():
    pace, steps = Pace(), []

    def report(stage, done, total):
        steps.append(pace.step(stage, done, total, {}, now=10 * len(steps)))

    first = within(report, 0, 4, "calibrating")
    first("searching", 0, 10)
    first("searching", 8, 10)
    first("solving", 0, 5)
    within(within(report, 1, 4, "calibrating"), 1, 2)("solving", 1, 5)
    report("calibrating", 0, 4)
    assert [step.share for step in steps] == pytest.approx([0, 0.2, 0.2, 0.4, 0])
    assert [step.seconds_left for step in steps] == pytest.approx([None, 40, 80, 45, None])
    assert steps[3].substep.model_dump() == {"stage": "solving", "done": 1, "total": 5}


@on_sqlite
def test_the_api_and_the_command_line_tell_the_substep_and_the_time_left(
    site, api, model, capsys, monkeypatch
):
    edit = api.edit(model)
    attempt, clock = Attempt(site.worker, site.claim()), iter([0, 60, 700])
    step = attempt._pace.step
    monkeypatch.setattr(attempt._pace, "step", lambda *given: step(*given[:-1], next(clock)))
    monkeypatch.setattr(following, "_SECONDS_BETWEEN_LINES", 0)

    def wait(job, watch):
        for outer, inner in ((0, 0), (0, 8), (5, 12)):
            within(attempt.progress, outer, 6, "calibrating")("searching", inner, 16)
            attempt._watch()
            watch(client.job(job.id))

    with Client(str(api.base_url)) as client:
        monkeypatch.setattr(client, "wait", wait)
        following.follow(client, client.job(edit["id"]))
    assert capsys.readouterr().err.replace(f"Now editing {model} ", "").splitlines() == [
        "(calibrating, 0 of 6; searching, 0 of 16).",
        "(calibrating, 0 of 6; searching, 8 of 16). About 11 minutes left in this stage.",
        "(calibrating, 5 of 6; searching, 12 of 16). About 35 seconds left in this stage.",
    ]
