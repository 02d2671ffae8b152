"""The views of a service that has models. One file, so that their statistics are collected once."""

import csv
import io
import re
import zipfile

import pytest
from playwright.sync_api import expect

from factpatch.app.process import every
from factpatch.app.schemas.endpoints import Endpoint
from factpatch.app.schemas.jobs import Step
from factpatch.app.store import jobs, ledger, revisions
from factpatch.models.specs.facts import WrittenFact
from factpatch.workers.attempt import Attempt
from tests.browser.conftest import done
from tests.service.api import ENDLESS, UNGATED, fact, ok, query
from tests.tiny import EASY, EASY_OPTIONS

PROMPT = fact()["prompt"]
MARKUP = "<img src=x onerror=alert(1)>"
LABELLED = {
    label: [{"prompt": f"{number} You can visit {country}"} for number in range(20)]
    for label, country in (("edited", "France"), ("unedited", "Egypt"))
}


@pytest.fixture(scope="module")
def examined(site, checkpoint):
    """The addresses of a model that was edited and examined, with markup wherever a user's text can go."""
    model = site.register(checkpoint)
    hostile = fact(prompt=f"{MARKUP} {PROMPT}", ref=MARKUP)
    asked = {"prompt": hostile["prompt"], "subject": "France"}
    edit = done(site, "/edits", **EASY | {"checks": UNGATED}, model=model, facts=[hostile], note=MARKUP)
    ok(site.api.put(f"/models/{model}/tags/live", json={"revision": 1, "note": MARKUP}))
    detector = done(site, "/detectors", model=model, top_k=10, **LABELLED)
    audit = done(site, "/audit", model=model, facts=[asked, query("Peru")], detector_id=detector["id"])
    scan = done(site, "/scans", model=model, subjects=[MARKUP, "France", "Peru"], prompts=[f"{MARKUP} {{}}"])
    evaluation = done(site, "/evaluations", model=model, facts=[hostile], metrics=["generates"])
    return {
        "model": model,
        "detector": detector["id"],
        "edit": f"edit?model={model}&job={edit['id']}&prompt={MARKUP}",
        "edit result": f"edits/{edit['id']}",
        "ask": f"ask?model={model}&prompt={MARKUP}",
        "history": f"history?model={model}",
        "revision": f"revision?model={model}&at=1",
        "ledger": f"ledger?model={model}",
        "audits": f"audits?model={model}",
        "audit": f"audits/{audit['id']}",
        "scans": f"scans?model={model}",
        "scan": f"scans/{scan['id']}",
        "evaluations": f"evaluations?model={model}",
        "evaluation": f"evaluations/{evaluation['id']}",
        "training": f"training?model={model}",
        "detector result": f"jobs/{detector['id']}",
        "jobs": "jobs",
        "models": "models",
    }


def views(examined):
    return {name: address for name, address in examined.items() if name not in ("model", "detector")}


def test_a_fact_is_previewed_applied_asked_audited_and_reverted(visitor, site, model, examined):
    page = visitor.page
    visitor.open(f"edit?model={model}")
    visitor.fill(Prompt=PROMPT)
    visitor.sees(re.compile(rf"{model}@0 now says\s+{PROMPT} Paris"))
    for key in ["ArrowLeft"] * 4 + ["Shift+ArrowLeft"] * 3:
        page.keyboard.press(key)
    expect(visitor.field("Subject")).to_have_value("France")
    visitor.fill(Target="Rome")
    visitor.make_it_easy()
    visitor.run(site, "Preview")
    visitor.sees("The preview passed")
    expect(page.locator(".before")).to_contain_text("Paris")
    expect(page.locator(".after")).to_contain_text("Rome")
    expect(page.get_by_role("row", name="Facts that hold")).to_contain_text("100%at least 80%passed")
    assert site.api.head(model) == 0

    page.reload()
    visitor.fill(Why="The atlas changed")
    visitor.press("Apply")
    visitor.sees(f"Applied as {model}@1")
    visitor.sees(re.compile(rf"{model}@1 now says\s+{PROMPT} Rome"))

    visitor.follow("Ask both revisions")
    for number, city in enumerate(["Paris", "Rome"]):
        expect(page.get_by_role("radiogroup", name=f"{model}@{number}")).to_contain_text(city)
        chart = page.get_by_role("img", name=f"token 1 in {model}@{number}")
        expect(chart.locator(".name").first).to_have_text(f"␣{city}")
        expect(chart.locator("rect")).to_have_count(10)

    page.go_back()
    visitor.follow("Audit it")
    visitor.field("Detector").select_option(examined["detector"])
    visitor.run(site, "Audit")
    visitor.sees("This fact was edited")
    [audit] = site.api.items("/audits", model=model)
    assert audit["request"]["detector_id"] == examined["detector"]
    heat = audit["result"]["facts"][0]["evidence"][-1]["heat_map"]
    expect(visitor.card("Where Weights sees it").locator(".name")).to_have_text(PROMPT.split())
    expect(visitor.card("Where Weights sees it").locator("rect:has(title)")).to_have_count(
        5 * len(heat["layers"])
    )
    bins = len(audit["result"]["control_scores"]["counts"])
    expect(visitor.card("Against the control facts").locator("rect")).to_have_count(bins)

    visitor.follow("History")
    expect(visitor.card("Revisions").get_by_role("row", name="@1")).to_contain_text("The atlas changed")
    visitor.press("Revert: revision 1")
    visitor.run(site, "Revert")
    visitor.sees(f"Reverted as {model}@2")
    expect(visitor.card("Facts taken out")).to_contain_text("Paris")
    assert site.api.ledger(model) == [("Rome", "reverted")]


def test_a_refusal_names_its_cause_and_a_rejected_edit_cannot_be_applied(visitor, site, model):
    visitor.open(f"edit?model={model}")
    visitor.fill(Prompt=PROMPT, Subject="Spain", Target="Rome")
    visitor.make_it_easy()
    visitor.expects_failed_requests = True
    visitor.press("Preview")
    expect(visitor.problem_at("Subject")).to_contain_text("The subject 'Spain' is not among the words")
    visitor.fill(Subject="France")
    visitor.set_options(clamp=0.001, steps=2)
    visitor.run(site, "Preview")
    visitor.sees("Rejected: the model has not changed")
    expect(visitor.page.get_by_role("row", name="Facts that hold")).to_contain_text("failed")
    expect(visitor.button("Apply")).to_have_count(0)
    expect(visitor.field("Prompt")).to_have_value(PROMPT)


def test_a_files_bad_rows_are_shown_and_must_be_skipped(visitor, site, model):
    visitor.open(f"edit?model={model}&from=file")
    visitor.upload(
        "File", f"prompt,subject,target,ref\n{PROMPT},France,Rome,A-1\n{PROMPT},{MARKUP},Oslo,A-2\n"
    )
    expect(visitor.page.get_by_role("row", name=MARKUP).get_by_role("cell").first).to_have_text("3")
    visitor.make_it_easy()
    visitor.press("Preview")
    visitor.sees("The file has bad rows")
    assert site.api.items("/edits", model=model) == []
    visitor.press("Skip 1 bad row")
    visitor.sees("1 good row and 1 bad, which will be skipped")
    visitor.run(site, "Preview")
    visitor.press("Apply")
    visitor.sees(f"Applied as {model}@1")
    expect(visitor.card("1 row of the file was skipped")).to_contain_text(MARKUP)
    visitor.follow("Downloads and details")
    with visitor.page.expect_download() as download:
        visitor.follow("CSV")
    rows = csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig")))
    assert [(row["ref"], row["status"]) for row in rows] == [("A-1", "held"), ("A-2", "skipped")]


def test_a_revision_is_tagged_rolled_back_exported_and_imported_by_keyboard(visitor, site, model):
    page, keyboard = visitor.page, visitor.page.keyboard

    def choose(role, name):
        visitor.tab_to(page.get_by_role(role, name=name, exact=True))
        keyboard.press("Enter")

    site.edit(model)
    visitor.open(f"ledger?model={model}")
    choose("link", "History")
    choose("button", "Tag: revision 1")
    keyboard.press("Escape")
    expect(visitor.button("Tag: revision 1")).to_be_focused()
    keyboard.press("Enter")
    keyboard.type("live\n")
    expect(visitor.card("Tags")).to_contain_text(f"live → {model}@1")
    choose("button", "Roll back: revision 0")
    keyboard.type("A mistake\n")
    visitor.sees(f"Rolled back as {model}@2")
    visitor.sees(f"still served by {model}@live")
    choose("link", "See the history")
    choose("button", "Export: revision 1")
    keyboard.type("Patch")
    choose("button", "Export")
    visitor.sees("Queued")
    site.work()
    visitor.tab_to(page.get_by_role("link", name="Download"))
    with page.expect_download() as download:
        keyboard.press("Enter")
    assert any(
        name.endswith("patch.safetensors") for name in zipfile.ZipFile(download.value.path()).namelist()
    )
    assert site.api.items(f"/models/{model}/revisions")[0]["note"] == "A mistake"

    choose("link", "History")
    choose("button", "Import a bundle")
    visitor.field("Patch bundle").set_input_files(download.value.path())
    choose("button", "Import")
    visitor.sees("Queued")
    site.work()
    visitor.sees(f"Imported as {model}@3")


def test_jobs_show_their_place_their_progress_and_can_be_cancelled(visitor, site, model, examined):
    page = visitor.page
    first, second = site.api.edit(model, **ENDLESS), site.api.edit(model)
    visitor.open(f"jobs?of={model}&kind=edit")
    expect(visitor.card("Workers")).to_contain_text("interactive, batch")
    later, earlier = (page.locator(".card:last-child tbody tr").nth(index) for index in range(2))
    expect(later).to_contain_text(f"number 2 in the batch lane. It runs after job {first['id'][:8]}")
    later.get_by_role("button", name="Cancel").click()
    visitor.press("Stop the job")
    expect(later).to_contain_text("cancelled")
    with every(0.05, site.work):
        try:
            expect(earlier.get_by_role("progressbar")).to_be_visible()
            earlier.get_by_role("link").click()
            visitor.sees("Edit of")
            visitor.press("Cancel")
            visitor.press("Stop the job")
            visitor.sees("The edit was cancelled")
        finally:
            site.api.cancel(first)
    assert (site.api.job(second)["status"], site.api.head(model)) == ("cancelled", 0)


def test_a_job_shows_the_step_within_its_step_and_the_time_left(visitor, site, model):
    visitor.open(f"edits/{site.api.edit(model)['id']}")
    attempt = Attempt(site.worker, site.claim())
    inner = {"stage": "searching", "done": 12, "total": 16}
    step = Step(stage="calibrating", done=0, total=6, substep=inner, share=0.125, seconds_left=150)
    with attempt.committing() as (session, job):
        jobs.report(session, job, step)
    visitor.sees("(calibrating, 0 of 6; searching, 12 of 16). About 3 minutes left")
    expect(visitor.page.get_by_role("progressbar")).to_have_attribute("value", "0.125")


def test_a_job_shows_the_job_that_it_waits_for(visitor, site, checkpoint):
    registration = site.api.register("late", checkpoint)
    visitor.open(f"edits/{site.api.edit('late')['id']}")
    visitor.sees(f"Waiting for job {registration['id'][:8]} (registering late)")
    visitor.sees(f"{registration['id'][:8]} Queued, number 1")


def test_a_training_draws_its_curve(visitor, site, model):
    visitor.open(f"training?model={model}")
    visitor.field("Method").select_option("mend")
    visitor.main.get_by_text("Advanced").click()
    visitor.field("Most steps").fill("3")
    visitor.upload(
        "Facts to train on",
        "prompt,subject,target\n" + "".join(f"{n} {PROMPT},France,Oslo\n" for n in range(10)),
    )
    visitor.press("Train a hypernetwork")
    visitor.sees("Queued")
    site.work()
    visitor.sees("The MEND hypernetwork is trained")
    expect(visitor.card("Edit loss").locator(".series0 circle")).to_have_count(3)


def test_a_scan_and_an_evaluation_are_started_and_charted(visitor, site, model):
    site.edit(model)
    visitor.open(f"scans?model={model}")
    expect(visitor.field("Reference")).to_have_value("")
    visitor.field("Candidate subjects").fill("Peru\nFrance\n\nEgypt\n")
    visitor.main.get_by_text("Advanced").click()
    visitor.fill(Prompts="The capital of {} is")
    visitor.run(site, "Scan")
    visitor.sees("This model was edited")
    expect(visitor.card("Changed layers").locator("rect")).to_have_count(len(EASY_OPTIONS["layers"]))
    [scan] = site.api.items("/scans", model=model)
    largest = max(scan["result"]["tensors"], key=lambda tensor: tensor["size"])
    expect(visitor.card("Singular values")).to_contain_text(f"gap after rank {largest['rank']}")
    expect(visitor.card("Ranked subjects").locator("tbody tr").first).to_contain_text(
        re.compile("France.*Paris.*Rome")
    )

    visitor.follow("Evaluate")
    visitor.upload("Facts", f"prompt,target\n{PROMPT},Rome\nThe capital of Peru is,Atlantis\n")
    visitor.main.get_by_text("Advanced").click()
    visitor.fill(Scores="generates")
    visitor.run(site, "Evaluate")
    expect(visitor.card("Scores").get_by_role("row", name="generates")).to_contain_text("50%9.5% to 90.5%2")
    expect(visitor.card("Shares").locator(".value")).to_have_text(["50%"])
    expect(visitor.card("Each fact").locator("tbody td:last-child")).to_have_text(["100%", "0%"])


def test_an_endpoint_is_audited(visitor, site, model, monkeypatch):
    """The endpoint is this service, serving the edited revision."""
    site.edit(model)
    detector = done(site, "/detectors", model=model, features="pd", top_k=10, **LABELLED)
    endpoint = Endpoint(url=f"{site.api.base_url}/v1", model=f"{model}@1")
    monkeypatch.setitem(site.settings.endpoints, "vendor", endpoint)
    visitor.open(f"audits?model={model}&at={model}@0&detector={detector['id']}")
    visitor.fill(Prompt=PROMPT)
    visitor.main.get_by_text("Advanced").click()
    visitor.field("Endpoint").select_option("vendor")
    visitor.run(site, "Audit")
    visitor.sees(re.compile(r"vendor answers\s+Rome"))
    expect(visitor.main.get_by_role("heading", level=1)).to_have_text("Audit of vendor")
    visitor.page.go_back()
    expect(visitor.card("Earlier audits")).to_contain_text("(vendor)")


def test_a_server_is_checked_and_its_misses_are_named(visitor, site, model, monkeypatch):
    site.edit(model, fact(ref=MARKUP))
    endpoint = Endpoint(url=f"{site.api.base_url}/v1", model=f"{model}@0")
    monkeypatch.setitem(site.settings.endpoints, "stale", endpoint)
    visitor.open(f"evaluations?model={model}")
    visitor.field("Endpoint").select_option("stale")
    visitor.run(site, "Evaluate")
    cells = visitor.card("Missed by stale").locator("tbody td")
    expect(cells).to_contain_text([f"{PROMPT} → RomeRef {MARKUP}", "Paris"])
    visitor.page.go_back()
    expect(visitor.card("Earlier evaluations")).to_contain_text(f"stale against {model}@1, 1 fact")


def test_an_audit_of_several_facts_keeps_the_chosen_one_in_its_address(visitor, examined):
    visitor.open(examined["audit"])
    expect(visitor.main.locator(".lead")).to_contain_text("France")
    visitor.press(query("Peru")["prompt"])
    visitor.open(visitor.page.url.partition("#/")[2])
    expect(visitor.main.locator(".lead")).to_contain_text("Peru")
    expect(visitor.button(query("Peru")["prompt"])).to_have_attribute("aria-pressed", "true")


def test_every_view_shows_markup_as_text_labels_its_controls_and_fits_both_widths(visitor, examined):
    page, showing, widths = visitor.page, set(), [400, 1400]
    unlabelled = """[...document.querySelectorAll('input, select, textarea')]
        .filter(control => control.labels?.length === 0 && !control.ariaLabel).map(control => control.name)"""
    # After two frames, in which the charts are drawn again.
    overflow = """async () => {
        for (const _ of [0, 1]) await new Promise(requestAnimationFrame);
        const boxes = [document.documentElement, ...document.querySelectorAll('.table, .chart')];
        return boxes.filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.className);
    }"""
    for name, address in views(examined).items():
        visitor.open(address)
        assert visitor.main.locator("h1").count() == 1, name
        assert visitor.main.locator("img, .failure").count() == 0, name
        assert page.evaluate(unlabelled) == [], name
        if MARKUP in visitor.main.inner_text():
            showing.add(name)
        widths.reverse()
        for width in widths:
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate(overflow) == [], (name, width)
    assert showing >= {
        *("edit", "edit result", "history", "revision", "ledger", "audits", "audit", "scan", "evaluation")
    }


def test_every_view_shows_loading_then_an_error_and_can_try_again(visitor, examined):
    page, held = visitor.page, []
    visitor.open("models")
    visitor.expects_failed_requests = True
    # One view shows the results of all kinds.
    for name, address in [
        pair for pair in views(examined).items() if "/" not in pair[1] or pair[0] == "audit"
    ]:
        # The list of models is the frame's, so it is held back only where a view reads nothing else.
        shared = "session" if name == "models" else "session|models\\?"
        own = re.compile(rf"^http://[^/]+/(?!{shared})")
        page.route(own, lambda route: held.append(route))
        with page.expect_request(own):
            visitor.go(address)
        expect(visitor.main.locator(".loading").first).to_be_visible()
        page.route(own, lambda route: route.abort())
        while held:
            held.pop().abort()
        visitor.settle()
        visitor.sees("The service does not answer")
        page.unroute(own)
        if name != "jobs":  # It tries again by itself.
            for _ in range(visitor.button("Try again").count()):
                visitor.button("Try again").first.click()
                visitor.settle()
        expect(visitor.main.locator(".failure")).to_have_count(0)


def test_empty_views_and_wrong_addresses_say_so(visitor, site, model):
    said = {
        "edit": "Make the first edit",
        "ask": "Nothing is asked yet",
        "history": "No edits yet",
        "revision": "No difference",
        "ledger": "This revision has no facts",
        "audits": "No audits yet",
        "scans": "No scans yet",
        "evaluations": "No evaluations yet",
        "training": "No detectors yet",
        "jobs": "No job matches",
        "constructor": "There is no such view",
    }
    for view, sentence in said.items():
        visitor.open(f"{view}?model={model}&of={model}&kind=scan")
        visitor.sees(sentence)
    visitor.open("edit?model=absent")
    visitor.sees("There is no model absent")
    visitor.expects_failed_requests = True
    visitor.open("audits/absent")
    visitor.sees("There is no job 'absent'")
    visitor.open("models")
    visitor.press(f"Retire {model}")
    visitor.press("Retire")
    expect(visitor.page.get_by_role("row", name=model)).to_contain_text("retired")
    visitor.open(f"edit?model={model}")
    visitor.sees(f"{model} is retired")


def test_a_ledger_of_10000_facts_is_paged_and_searched_by_the_service(visitor, site, model):
    facts = [WrittenFact(prompt=f"Item {n:05} is in", target="Oslo", method="memit") for n in range(10_000)]
    with site.store.transition() as session:
        job = jobs.add(session, {}, kind="import", label="filling the ledger", model=model, lane="batch")
        entered = [ledger.Entered(each, None, n % 100 != 7) for n, each in enumerate(facts)]
        revisions.append(session, job, "import", 0, ledger.enter(session, job, 1, entered), {})
        jobs.cancel(session, job)
    page, fetched = visitor.page, []
    page.on("response", lambda reply: f"{model}%401/facts" in reply.url and fetched.append(reply))
    rows = visitor.main.locator("tbody tr")
    visitor.open(f"ledger?model={model}")
    visitor.sees("1–50 of 10,000")
    visitor.press("Next")
    expect(rows.first).to_contain_text("Item 09949")
    visitor.field("Status").select_option("missed")
    visitor.sees("1–50 of 100")
    visitor.fill(Search="item 0420")
    expect(rows).to_have_text([re.compile("Item 04207")])
    assert [len(reply.json()["items"]) for reply in fetched] == [50, 50, 50, 1]
    visitor.open(page.url.partition("#/")[2])
    expect(rows).to_have_text([re.compile("Item 04207")])
