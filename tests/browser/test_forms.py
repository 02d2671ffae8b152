"""Forms show what will happen and what did, keep what was typed, and say what is wrong where it is."""

import re
from typing import get_args

from playwright.sync_api import expect

from factpatch.app.schemas.endpoints import Endpoint
from factpatch.models.specs.audits import DetectorKind
from factpatch.models.specs.options import OPTIONS
from tests.browser.conftest import done
from tests.service.api import UNGATED, fact, ok
from tests.tiny import EASY

PROMPT = fact()["prompt"]


def offered(menu):
    return menu.evaluate("menu => [...menu.options].map(option => option.value)")


def test_menus_offer_whatever_the_openapi_document_names(visitor, site, model):
    page, document = visitor.page, site.api.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    edit, audit = schemas["EditRequest"]["properties"], schemas["AuditRequest"]["properties"]
    edit["method"]["enum"].append("toy")
    edit["options"]["x-by-method"]["toy"] = "#/components/schemas/ToyOptions"
    audit["detector"]["anyOf"].append({"type": "string", "const": "canary"})
    schemas["DetectorRequest"]["properties"]["editors"]["anyOf"][0]["items"]["enum"].append("toy")
    schemas["ToyOptions"] = {
        "properties": {
            "spin": {"type": "number", "description": "How fast it turns."},
            "wound_up": {"type": "boolean"},
            "colour": {"anyOf": [{"enum": ["red", "blue"]}, {"type": "null"}]},
            "parts": {"type": "object"},
        }
    }
    page.route("**/openapi.json", lambda route: route.fulfill(json=document))
    page.goto("about:blank")
    visitor.open(f"edit?model={model}&prompt={PROMPT}&target=Rome")
    visitor.main.get_by_text("Advanced").click()
    assert sorted(offered(visitor.field("Method"))) == sorted([*OPTIONS, "toy"])
    visitor.field("Method").select_option(label="Toy")
    visitor.set_options(spin=1.5, parts="{wheels}")
    visitor.sees("How fast it turns.")
    visitor.field("Wound up").select_option("false")
    visitor.field("Colour").select_option("blue")
    visitor.press("Preview")
    expect(visitor.problem_at("Parts")).to_contain_text("This is not JSON")
    visitor.fill(Parts='{"wheels": 4}')
    visitor.expects_failed_requests = True
    with page.expect_response("**/edits") as reply:
        visitor.press("Preview")
    sent = reply.value.request.post_data_json
    options = {"spin": 1.5, "wound_up": False, "colour": "blue", "parts": {"wheels": 4}}
    assert (sent["method"], sent["options"]) == ("toy", options)

    visitor.open(f"audits?model={model}")
    visitor.main.get_by_text("Advanced").click()
    assert offered(visitor.field("Evidence")) == ["auto", *get_args(DetectorKind), "canary"]
    visitor.open(f"evaluations?model={model}")
    assert "toy" in offered(visitor.field("Method"))
    visitor.open(f"training?model={model}")
    expect(visitor.field("Toy")).to_be_visible()
    page.goto("about:blank")


def test_apply_is_offered_only_while_the_form_says_what_was_previewed(visitor, site, model):
    visitor.open(f"edit?model={model}")
    visitor.fill(Prompt=PROMPT, Subject="France", Target="Rome")
    visitor.make_it_easy()
    visitor.run(site, "Preview")
    expect(visitor.button("Apply")).to_be_visible()
    visitor.fill(Target="Oslo")
    expect(visitor.button("Apply")).to_be_hidden()
    visitor.page.reload()
    visitor.sees("The preview passed")
    visitor.sees("The form is not what was previewed")
    expect(visitor.field("Target")).to_have_value("Oslo")
    expect(visitor.button("Apply")).to_be_hidden()
    visitor.fill(Target="Rome")
    expect(visitor.button("Apply")).to_be_visible()
    visitor.set_options(clamp=3)
    expect(visitor.button("Apply")).to_be_hidden()


def test_a_preview_leads_with_its_reach_and_can_replace_what_it_contradicts(visitor, site, model):
    done(site, "/edits", **EASY, model=model, facts=[fact()])
    visitor.open(f"edit?model={model}")
    visitor.fill(Prompt="What is the capital of France?", Subject="France", Target="Oslo")
    visitor.make_it_easy()
    visitor.field("Other answers that stay").check()
    visitor.field("Other answers that stay: at least").fill("0.99")
    visitor.field("Replace facts that this contradicts").check()
    visitor.run(site, "Preview")
    visitor.sees("of the other answers would stay, and 99% must")
    expect(visitor.main.locator(".card h2").first).to_have_text("Reach")
    expect(visitor.card("Reach").locator("tbody tr").first).to_contain_text(re.compile("France.*Rome.*Oslo"))
    expect(visitor.card("Earlier facts that this contradicts")).to_contain_text("would be replaced")


def test_previews_edits_and_reverts_show_what_became_of_them(visitor, site, model):
    def edit(country, **fields):
        return done(site, "/edits", **EASY, model=model, facts=[fact(country)], **fields)

    outdated, applied = edit("Spain", dry_run=True), edit("France", dry_run=True)
    first = done(site, f"/edits/{applied['id']}/commit")
    edit("Peru")
    rejected = done(site, f"/edits/{first['id']}/revert", checks=UNGATED | {"base_perplexity": 0.001})
    visitor.open(f"jobs/{rejected['id']}")
    visitor.sees("Rejected: the model has not changed")
    expect(visitor.card("Facts that were not taken out")).to_contain_text("France")
    expect(visitor.main).not_to_contain_text(re.compile("Facts taken out|not given|Paris"))

    done(site, f"/edits/{first['id']}/revert", checks=UNGATED)
    site.api.rollback(model, 0)
    for job, headline in (
        (outdated, "This preview is outdated"),
        (applied, f"This preview was applied as {model}@1"),
        (first, f"Applied as {model}@1, then reverted by {model}@3"),
    ):
        visitor.open(f"edits/{job['id']}")
        visitor.sees(headline)
    visitor.open(f"jobs?of={model}&kind=edit")
    marks = ["rolled back", "reverted", "preview applied", "outdated"]
    expect(visitor.main.locator(".card:last-child .badge")).to_have_text(marks)
    visitor.open(f"revision?model={model}&at=2")
    visitor.sees(f"This edit was rolled back by {model}@4")
    visitor.open(f"history?model={model}")
    expect(visitor.card("Edit log").locator(".badge")).to_have_text(marks)
    expect(visitor.card("Revisions").locator(".badge")).to_have_text(marks[:2])
    expect(visitor.button("Revert: revision 1")).to_be_disabled()


def test_a_ledgers_ref_and_a_tags_note_are_kept(visitor, site, model):
    site.edit(model, fact(ref="TICKET-7"))
    ok(site.api.put(f"/models/{model}/tags/live", json={"revision": 1}))
    visitor.open(f"history?model={model}")
    visitor.press("Tag: revision 1")
    visitor.fill(Tag="live", Why="Legal agreed")
    visitor.press("Set the tag")
    expect(visitor.card("Tags")).to_contain_text("Legal agreed")
    visitor.open(f"ledger?model={model}")
    visitor.main.get_by_role("link", name="Edit").click()
    expect(visitor.field("Your reference")).to_have_value("TICKET-7")
    with visitor.page.expect_request("**/edits") as sent:
        visitor.press("Preview")
    assert sent.value.post_data_json["facts"] == [fact(ref="TICKET-7")]


def test_back_a_reload_and_another_model_keep_what_was_typed(visitor, site, model, checkpoint):
    page, other = visitor.page, site.register(checkpoint)
    site.edit(model)
    typed = {
        ("audits", "Audit"): {"Subject": "Peru", "Prompt": "Peru lies in", "False alarm rate": "0.05"},
        ("scans", "Scan"): {"Candidate subjects": "Peru\nFrance", "Prompts": "{} lies in"},
        ("evaluations", "Evaluate"): {"Scores": "perplexity", "Most rows to use": "7"},
        ("training", "Train a hypernetwork"): {"Minutes": "3", "Most steps": "5"},
    }
    for (view, action), values in typed.items():
        visitor.open(f"{view}?model={model}")
        visitor.main.get_by_text("Advanced").click()
        visitor.fill(**values)
        visitor.press(action)
        visitor.sees("Queued")
        page.go_back()
        for label, value in values.items():
            expect(visitor.field(label)).to_have_value(value)

    visitor.open(f"edit?model={model}")
    visitor.field("Subject").fill("Peru")
    visitor.field("Prompt").press_sequentially("Peru")
    expect(visitor.field("Subject")).to_have_value("Peru")
    visitor.field("From a file").check()
    visitor.upload("File", f"prompt,target\n{PROMPT},Rome\n")
    visitor.sees("facts.csv has 1 good row")
    page.reload()
    visitor.sees("facts.csv has 1 good row")
    page.get_by_label("Model", exact=True).select_option(other)
    visitor.sees(f"Change what {other} says")
    with page.expect_request("**/edits") as sent:
        visitor.press("Preview")
    assert (sent.value.post_data_json["model"], len(sent.value.post_data_json["dataset"])) == (other, 32)


def test_a_draft_outlasts_a_reload_during_which_the_address_follows_the_typing(visitor, model):
    page = visitor.page
    visitor.open(f"edit?model={model}")
    page.route(f"{visitor.url}/", lambda route: page.wait_for_timeout(600) or route.continue_())
    visitor.fill(Target="Oslo")
    page.reload()
    expect(visitor.field("Target")).to_have_value("Oslo")


def test_a_step_that_undoes_things_lists_them_first(visitor, site, model):
    dialog = visitor.page.get_by_role("dialog")
    site.edit(model, fact("France", "Rome"))
    site.edit(model, fact("France", "Oslo"), fact("Peru", "Cairo"), checks=UNGATED)
    ok(site.api.put(f"/models/{model}/tags/live", json={"revision": 2}))
    queued = site.api.edit(model)["id"][:8]
    visitor.open("models")
    visitor.press(f"Retire {model}")
    expect(dialog).to_contain_text(re.compile(f"{model}@live will fail.*will be cancelled.*{queued}"))
    visitor.open(f"history?model={model}")
    for action, listed in (
        ("Revert: revision 2", "France isOslo.*Peru isCairo"),
        ("Import a bundle", "This undoes 2 edits: @1 and @2. It removes 2 facts"),
        ("Roll back: revision 1", f"1 edit: @2.*France isOsloRome.*Peru isCairo.*{queued}.*live stays at @2"),
    ):
        visitor.page.keyboard.press("Escape")
        visitor.press(action)
        expect(dialog).to_contain_text(re.compile(listed))
    site.api.rollback(model, 0)
    visitor.press("Roll back")
    expect(dialog).to_contain_text(re.compile("brings back 1 fact.*changed meanwhile"))
    assert site.api.head(model) == 3
    visitor.press("Cancel")
    visitor.press("Tag: revision 0")
    visitor.fill(Tag="live")
    expect(dialog).to_contain_text("This moves live from @2 to @0")


def test_mistakes_are_told_in_plain_words_beside_their_fields(visitor, site, model):
    def tells(action, messages):
        visitor.press(action)
        for label, message in messages.items():
            expect(visitor.problem_at(label)).to_have_text(message)
        expect(visitor.page.get_by_role("alert")).to_have_count(len(messages))

    visitor.expects_failed_requests = True
    visitor.open(f"edit?model={model}")
    tells("Preview", {"Prompt": "This is needed.", "Target": "This is needed."})
    visitor.fill(Prompt=PROMPT, Target=" ")
    visitor.make_it_easy()
    visitor.set_options(clamp=0, layers="0, top")
    visitor.field("Facts that hold: at least").fill("80")
    messages = {
        "Target": "This is empty or blank; give some text.",
        "Clamp": "This must be greater than 0.",
        "Layers": "“top” must be a whole number.",
        "Facts that hold: at least": "This must be less than or equal to 1.",
    }
    tells("Preview", messages)
    visitor.fill(Target="Rome")
    expect(visitor.problem_at("Target")).to_have_count(0)

    visitor.open(f"scans?model={model}")
    tells("Scan", {"Reference": re.compile("A scan compares two models")})
    visitor.fill(Adapter="/elsewhere")
    tells("Scan", {"Adapter": re.compile("not under the model roots")})

    site.edit(model)
    visitor.open(f"audits?model={model}")
    expect(visitor.field("Subject")).to_have_attribute("placeholder", re.compile("Inferred"))
    visitor.open(f"scans?model={model}")
    visitor.main.get_by_text("Advanced").click()
    visitor.fill(Prompts="{} lies in\nThe capital is")
    tells(
        "Scan", {"Prompts": re.compile("'The capital is' would be the same .* Put {} where the subject goes")}
    )
    visitor.open(f"evaluations?model={model}")
    visitor.field("Method").select_option("memit")
    tells("Evaluate", {"Facts": "Choose a file."})
    visitor.upload("Facts", "a,b\n1,2\n")
    visitor.sees("name your columns with “Columns”")
    visitor.open("audits/absent")
    expect(visitor.main.locator(".failure p")).to_have_text("There is no job 'absent'.")


def test_a_models_checks_and_a_facts_prompts_to_train_on_reach_the_edit(visitor, site, model, monkeypatch):
    monkeypatch.setitem(site.settings.endpoints, "wise", Endpoint(url=f"{visitor.url}/v1", model=model))
    visitor.open("models")
    visitor.press(f"Checks of {model}")
    visitor.field("Facts that hold: at least").fill("1")
    visitor.ungate()
    with visitor.page.expect_response("**/settings") as reply:
        visitor.press("Save")
    assert reply.value.request.post_data_json == {"checks": EASY["checks"] | {"held": 1}}

    visitor.open(f"edit?model={model}&prompt={PROMPT}&target=Rome&wordings=France is in%0AIn France")
    visitor.fill(Protect="France has")
    visitor.main.get_by_text("Advanced").click()
    expect(visitor.field("Facts that hold: at least")).to_have_attribute("placeholder", "1")
    visitor.field("Perplexity against the base").check()
    visitor.field("Writer").select_option("wise")
    with visitor.page.expect_response("**/edits") as reply:
        visitor.press("Preview")
    sent = reply.value.request.post_data_json
    assert (sent["checks"], sent["writer"]) == ({"base_perplexity": 1.25}, "wise")
    assert (
        sent["facts"][0].items()
        >= {"wordings": ["France is in", "In France"], "protect": ["France has"]}.items()
    )


def test_the_baseline_is_tried_like_a_method(visitor, site, model):
    visitor.open(f"evaluations?model={model}")
    visitor.field("Method").select_option("prompt")
    visitor.upload("Facts", f"prompt,target\n{PROMPT},Rome\n")
    visitor.sees("1 good row")
    visitor.run(site, "Evaluate")
    visitor.sees("The baseline prompt makes no edit")
