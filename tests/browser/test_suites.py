from playwright.sync_api import expect

from tests.service.api import UNGATED, fact

MARKUP = "<img src=x onerror=alert(1)>"


def test_a_suite_is_added_and_run_and_keeps_a_tag_from_a_revision_that_fails(visitor, site, model):
    visitor.expects_failed_requests = True
    site.edit(model, checks=UNGATED)
    visitor.open(f"tests?model={model}")
    visitor.press("Add a suite")
    visitor.fill(Name="smoke", **{"Required by": "live"})
    visitor.upload("File", f"prompt,must not say,ref\n{fact()['prompt']},Rome,{MARKUP}\n")
    visitor.sees("not say Rome")
    visitor.press("Save")
    visitor.sees("not run")
    visitor.run(site, f"Test {model}@1")
    visitor.sees("failed its tests")
    visitor.sees(f"Ref {MARKUP}")

    visitor.open(f"revision?model={model}&at=1")
    expect(visitor.card("Tests")).to_contain_text("0 of 1 test passed")
    visitor.press("Tag: revision 1")
    visitor.fill(Tag="live")
    visitor.press("Set the tag")
    visitor.sees("cannot get the tag live: it fails 1 of the 1 tests of the suite smoke")
    assert site.api.items(f"/models/{model}/tags") == []
    visitor.press("Cancel")

    visitor.press("Export: revision 1")
    visitor.field("Format").select_option("gguf")
    visitor.fill(**{"Base’s GGUF file": "/elsewhere/base.gguf"})
    visitor.press("Export")
    expect(visitor.problem_at("Base’s GGUF file")).to_contain_text("not under the model roots")
    visitor.field("Format").select_option("lora")
    visitor.field("Rounding").select_option("8bit")
    visitor.run(site, "Export")
    visitor.sees("In 8bit weights, 1 of 1 fact held.")

    visitor.open(f"edit?model={model}")
    visitor.fill(Prompt=fact("Peru")["prompt"], Target="Oslo")
    visitor.make_it_easy()
    visitor.fill(Suites="smoke")
    visitor.run(site, "Preview")
    visitor.sees("1 of the suites' tests would fail.")
    expect(visitor.card("Suite smoke")).to_contain_text("It says “Rome”.")
    visitor.open(f"history?model={model}")
    visitor.sees("failed smoke")
