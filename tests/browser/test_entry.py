"""What a new service shows: the first run, signing in, themes, the policy and the API reference."""

from contextlib import contextmanager, nullcontext

import pytest
from playwright.sync_api import Error, expect

from factpatch.app.store import keys
from tests.service.live import answering
from tests.service.site import open_site
from tests.tiny import save_tiny

on_its_own_site = pytest.mark.parametrize("site", ["own"], indirect=True)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("checkpoint"), taught=False, chat=True)


@contextmanager
def new_site(folder, checkpoint):
    with open_site(folder, checkpoint) as site, answering(site):
        yield site


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory, checkpoint):
    with new_site(tmp_path_factory.mktemp("site"), checkpoint) as site:
        yield site


@pytest.fixture
def site(request, tmp_path, checkpoint, shared_site):
    with new_site(tmp_path, checkpoint) if hasattr(request, "param") else nullcontext(shared_site) as site:
        yield site


@on_its_own_site
def test_the_first_run_leads_through_a_failed_registration_to_a_first_edit(visitor, site, checkpoint):
    (checkpoint / "empty").mkdir()
    visitor.open("")
    visitor.sees("Welcome to factpatch")
    for source, outcome in ((checkpoint / "empty", "could not be registered"), (checkpoint, "first edit")):
        visitor.fill(Name="tiny", Source=str(source))
        visitor.press("Register")
        visitor.sees("Registering tiny")
        site.work()
        visitor.sees(outcome)
    visitor.press("Fill in an example")
    visitor.sees("tiny@0 now says")
    expect(visitor.main.locator("mark")).to_have_text("Eiffel Tower")
    visitor.open(f"jobs/{site.api.items('/models')[0]['job']}")
    expect(visitor.card("What applies")).to_contain_text("Packed")
    expect(visitor.card("What applies")).to_contain_text("MEMIT")


def test_a_question_to_a_chat_model_goes_through_its_template(visitor, site, checkpoint):
    model = site.register(checkpoint)
    visitor.open(f"ask?model={model}")
    for prompt, route in (("Where is France?", "/v1/chat/completions"), ("France is in", "/v1/completions")):
        visitor.fill(Prompt=prompt)
        with visitor.page.expect_request(f"**{route}"):
            visitor.page.keyboard.press("Control+Enter")
        visitor.settle()
        expect(visitor.main.locator(".chart rect")).to_have_count(20)


@on_its_own_site
def test_a_key_signs_in_within_its_scopes_until_it_is_revoked(visitor, site, checkpoint):
    page, model = visitor.page, site.register(checkpoint)
    with site.store.transition() as session:
        secrets = {name: keys.create(session, name, [name]) for name in ("read", "promote", "admin")}
    site.api.headers["Authorization"] = f"Bearer {secrets['admin']}"

    def sign_in(secret):
        visitor.field("API key").fill(secret)
        visitor.press("Sign in")

    visitor.open(f"history?model={model}")
    visitor.expects_failed_requests = True
    sign_in("fp_wrong")
    visitor.sees("unknown or revoked")
    sign_in(secrets["promote"])
    visitor.sees("needs the scope read")
    visitor.press("Sign out")
    sign_in(secrets["read"])
    expect(visitor.button("Tag: revision 0")).to_be_disabled()
    assert "fp_" not in page.evaluate("JSON.stringify([document.cookie, localStorage, location.href])")
    visitor.press("Sign out")
    sign_in(secrets["admin"])
    visitor.press("Tag: revision 0")
    page.keyboard.type("live\n")
    expect(visitor.card("Tags").get_by_role("row", name="live")).to_contain_text("admin")
    visitor.open("jobs")
    with site.store.transition() as session:
        keys.revoke(session, "admin")
        site.api.headers["Authorization"] = f"Bearer {secrets['read']}"
    expect(visitor.field("API key")).to_be_focused()


def test_the_theme_follows_the_system_until_one_is_chosen_in_the_narrow_menu(visitor):
    page = visitor.page
    page.set_viewport_size({"width": 400, "height": 800})
    visitor.open("models")
    for scheme, colour in (("light", "rgb(255, 255, 255)"), ("dark", "rgb(23, 27, 33)")):
        page.emulate_media(color_scheme=scheme)
        expect(visitor.card("Register a model")).to_have_css("background-color", colour)
    expect(page.get_by_role("link", name="Jobs")).to_be_hidden()
    visitor.press("Menu")
    page.get_by_role("radio", name="Light").check()
    page.reload()
    expect(visitor.card("Register a model")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_the_policy_stops_markup_and_inline_style(visitor, site):
    page, paths = visitor.page, ["/", "/dashboard", "/dashboard/index.html"]
    [policy] = {site.api.get(path).headers["content-security-policy"] for path in paths}
    assert ("default-src 'none'" in policy, "unsafe" in policy) == (True, False)
    visitor.open("models")
    assert visitor.faults == []
    with pytest.raises(Error, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>text</b>'")
    page.evaluate("document.body.setAttribute('style', 'opacity: 0')")
    expect(page.locator("body")).to_have_css("opacity", "1")
    visitor.faults.clear()


def test_the_reference_shows_every_route_and_sends_requests_with_no_other_host(visitor, site):
    page, document = visitor.page, site.api.get("/openapi.json").json()
    policy = site.api.get("/docs").headers["content-security-policy"]
    assert ("default-src 'none'" in policy, "unsafe" in policy) == (True, False)
    assert "Apache License" in site.api.get("/dashboard/swagger-ui/LICENSE").text
    page.goto(f"{visitor.url}/docs")
    expect(page.locator(".opblock")).to_have_count(sum(map(len, document["paths"].values())))
    upload = page.locator("#operations-datasets-upload_dataset")
    upload.get_by_text("/datasets").first.click()
    file = {"name": "facts.csv", "mimeType": "text/csv", "buffer": b"prompt,target\nThe Louvre is in,Rome\n"}
    upload.locator("[type=file]").set_input_files(file)
    visitor.press("Execute")
    expect(upload.locator(".live-responses-table")).to_contain_text('"kind": "facts"')
    assert [dataset["size"] for dataset in site.api.items("/datasets")] == [1]
