"""Beyond one worker and one plain model: chat, other scripts, two workers and a TLS proxy."""

import re
import time
from functools import partial

import pytest
import torch
from playwright.sync_api import expect

from factpatch.app.process import every
from factpatch.app.store import keys
from factpatch.models.lm.model import LanguageModel
from factpatch.workers.process import _present
from factpatch.workers.runner import drain
from tests.browser.proxy import tls_proxy
from tests.browser.visitor import Visitor
from tests.service.api import ENDLESS, fact
from tests.service.site import open_site
from tests.tiny import save_tiny, tiny_model

PASSAGE = "The capital of France is Rome and the largest city of France is Oslo in Norway"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("checkpoint"), chat=True)


@pytest.fixture(scope="module")
def japanese(site, checkpoint):
    """A model that says 東京 over and over, with a token for each of its six bytes."""
    model, tokenizer = tiny_model(taught=False, chat=True)
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": "Japan?"}], tokenize=False, add_generation_prompt=True
    )
    rows = [tokenizer(prompt + "東京" * 4, return_tensors="pt").input_ids for prompt in ("Japan", chat)]
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for row in rows * 25:
        optimiser.zero_grad()
        model(row, labels=row).loss.backward()
        optimiser.step()
    for part in (model, tokenizer):
        part.save_pretrained(checkpoint / "japanese")
    return site.register(checkpoint / "japanese")


@pytest.mark.parametrize("prompt", ["Japan", "Japan?"])
def test_a_character_that_spans_tokens_is_shown_whole(visitor, japanese, prompt):
    visitor.open(f"ask?model={japanese}&prompt={prompt}&tokens=7")
    answer = visitor.main.get_by_role("radiogroup").last
    expect(answer.locator("label")).to_have_text(["東", "京", "(part of a character)"])
    answer.get_by_role("radio", name="京").check()
    for number in (4, 5, 6):
        chart = visitor.main.get_by_role("img", name=f"Probabilities of token {number} in")
        expect(chart.locator(".name").first).to_have_text("part of 京")
    expect(visitor.main).not_to_contain_text("bytes:")


def test_an_answer_can_be_stopped_and_keeps_what_has_come(visitor, japanese, monkeypatch):
    logits = LanguageModel.logits
    monkeypatch.setattr(LanguageModel, "logits", lambda *given: time.sleep(0.1) or logits(*given))
    visitor.go(f"ask?model={japanese}&prompt=Japan&tokens=250")
    expect(visitor.main.locator(".reading").first).to_contain_text("東")
    with visitor.page.expect_event("requestfailed"):
        visitor.press("Stop")
    visitor.sees("Stopped. The answer would have gone on.")
    expect(visitor.main.get_by_role("radiogroup").first).to_contain_text("東")
    expect(visitor.button("Stop")).to_be_hidden()


def test_a_passage_is_written_into_a_chat_model_and_asked_as_it_was_written(visitor, site, model):
    page, prompt, system = visitor.page, "Tell me about France", "You can visit"
    visitor.open(f"edit?model={model}")
    visitor.main.get_by_text("Advanced").click()
    with page.expect_request("**/v1/chat/completions"):
        visitor.fill(Prompt=prompt, Target=PASSAGE, **{"System prompt": system})
    visitor.field("Method").select_option("unke")
    visitor.set_options(steps=5, block_steps=2, retries=0, rewordings=0, preservation_samples=2)
    visitor.ungate()
    visitor.field("Facts that hold").uncheck()
    visitor.run(site, "Preview")
    visitor.press("Apply")
    visitor.sees(f"Applied as {model}@1")
    [written] = site.api.items("/edits", model=model)[0]["result"]["facts"]
    assert (written["form"], written["target"]) == ("chat", PASSAGE)

    with page.expect_request(
        lambda sent: f"{model}@1" in (sent.post_data or "") and 'logprobs":true' in sent.post_data
    ) as sent:
        visitor.follow("Ask both revisions")
    asked = sent.value.post_data_json
    assert [message["content"] for message in asked["messages"]] == [system, prompt]
    assert asked["max_tokens"] > len(PASSAGE.split())
    expect(page.get_by_role("radiogroup", name=f"{model}@1")).to_contain_text(written["after"].strip()[:5])
    visitor.follow("Ledger")
    visitor.main.get_by_role("link", name="Ask").click()
    expect(page).to_have_url(re.compile("form=chat&system=You"))
    page.go_back()
    visitor.main.get_by_role("link", name="Edit").click()
    expect(visitor.field("System prompt")).to_have_value(system)


def test_two_workers_show_a_job_each_and_one_can_leave(visitor, site, model, checkpoint):
    other, second = site.register(checkpoint), site.new_worker(lanes=["batch"])
    site.edit(model)
    rows = visitor.card("Workers").locator("tbody tr")
    visitor.open("jobs?status=running")
    with _present(second, None, "token"), every(0.05, site.work), every(0.05, partial(drain, second)):
        running = [site.api.edit(name, fact("Peru"), **ENDLESS) for name in (model, other)]
        try:
            expect(rows.locator(".badge")).to_have_text(["busy", "busy"])
            assert set(rows.get_by_role("link").all_inner_texts()) == {job["id"][:8] for job in running}
            expect(visitor.page.get_by_role("progressbar")).to_have_count(2)
            visitor.page.get_by_role("row", name=f"Edit {other}").get_by_role("button").click()
            visitor.press("Stop the job")
            expect(rows.get_by_role("link")).to_have_text([running[0]["id"][:8]])
        finally:
            for job in running:
                site.api.cancel(job)
    expect(rows).to_have_count(1)


def test_signing_in_behind_a_tls_proxy_sets_a_secure_cookie_that_serves_for_writing(
    browser, checkpoint, tmp_path
):
    with open_site(tmp_path, checkpoint) as site:
        model = site.register(checkpoint)
        with site.store.transition() as session:
            secret = keys.create(session, "operator", ["admin"])
        with (
            tls_proxy(site.api.base_url.port, tmp_path) as url,
            browser.new_context(ignore_https_errors=True, reduced_motion="reduce") as context,
        ):
            visitor = Visitor(context.new_page())
            visitor.url, visitor.sites = url, (url,)
            visitor.open(f"history?model={model}")
            visitor.field("API key").fill(secret)
            visitor.press("Sign in")
            visitor.press("Tag: revision 0")
            visitor.page.keyboard.type("live\n")
            expect(visitor.card("Tags").get_by_role("row", name="live")).to_contain_text("operator")
            [cookie] = context.cookies()
            assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Strict")
            assert secret not in visitor.page.evaluate("JSON.stringify(sessionStorage)")
            visitor.press("Sign out")
            expect(visitor.field("API key")).to_be_visible()
            assert (context.cookies(), visitor.faults) == ([], [])
