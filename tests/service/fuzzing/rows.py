"""One real row of every kind, made by a real worker, and the routes that may use each."""

from factpatch.app.store import keys
from tests.service.api import EASY, UNGATED, fact, ok, query, result_of
from tests.tiny import KNOWN

SHEET = "prompt,subject,target\nThe capital of Peru is,Peru,Oslo\nThe capital of Japan is,Japan,\n"


def make(site, checkpoints, folder):
    """Values for the fields of each name: for all operations under `*`, and for some under their own ids."""
    api = site.api

    def done(path, **body):
        job = site.finish(ok(api.post(path, json=body)))
        result_of(job)
        return job["id"]

    # What is undone, committed or retired has a model of its own, so that the order of the calls is free.
    model, undone, previewed, retired = (site.register(checkpoints / "a/tiny") for _ in range(4))
    facts = [fact(country, "Oslo", paraphrases=[f"{country} has its capital in"]) for country in KNOWN]
    easy = EASY | {"checks": UNGATED}
    edit = done("/edits", model=model, facts=facts[:5], **easy)
    first, second = (done("/edits", model=undone, facts=[each], **easy) for each in facts[:2])
    for tag in ("live", "spare"):
        ok(api.put(f"/models/{model}/tags/{tag}", json={"revision": 1}))
    for suite in ("smoke", "unused"):
        ok(
            api.put(
                f"/models/{model}/suites/{suite}", json={"tests": [{"prompt": "Peru", "must_stay": True}]}
            )
        )
    labelled = {
        label: [{"prompt": f"{number} You can visit {country}"} for number in range(20)]
        for label, country in (("edited", "France"), ("unedited", "Japan"))
    }
    detector = done("/detectors", model=model, top_k=10, **labelled)
    export = done("/exports", model=model, format="bundle")
    (folder / "bundle.zip").write_bytes(api.get(f"/exports/{export}/download").content)
    (folder / "sheet.csv").write_text(SHEET)
    dataset = ok(api.post("/datasets", files={"file": ("a.csv", SHEET)}, data={"skip_bad_rows": "true"}))[
        "id"
    ]
    ids = {
        "edits": edit,
        "jobs": edit,
        "exports": export,
        "datasets": dataset,
        "detectors": detector,
        "reverts": done(f"/edits/{second}/revert", checks=UNGATED),
        "audits": done("/audit", model=model, facts=[query()], detector_id=detector, reference="none"),
        "scans": done("/scans", model=model, subjects=list(KNOWN), prompts=["{} lies in"], explain=1),
        "evaluations": done("/evaluations", model=model, facts=facts[:2], metrics=["generates"]),
        "tests": done("/tests", model=model),
        "hypernetworks": done("/hypernetworks", model=model, method="mend", facts=facts, steps=1),
    }
    preview = done("/edits", model=previewed, facts=facts[:1], dry_run=True, **easy)
    queued = api.edit(retired)["id"]
    with site.store.transition() as session:
        key = keys.create(session, "fuzzer", ["admin"])
    models = dict.fromkeys(["name", "ref", "model", "facts_from"], model) | {"reference": f"{model}@0"}
    datasets = dict.fromkeys(["dataset", "edited_dataset", "unedited_dataset", "questions"], dataset)
    versions = {"version": 1, "old": 0, "new": "live", "to": 0, "revision": 1, "tag": "live"}
    return {
        "ids": ids,
        "*": models
        | datasets
        | versions
        | {"detector_id": detector, "edit": edit, "key": key, "suite": "smoke"},
        "register_model": {"name": "registered"},
        "retire_model": {"name": retired},
        "delete_tag": {"tag": "spare"},
        "delete_suite": {"suite": "unused"},
        "commit_preview": {"id": preview},
        "revert_edit": {"id": first},
        "cancel_job": {"id": queued},
        "upload_dataset": {"file": str(folder / "sheet.csv")},
        "import_bundle": {"file": str(folder / "bundle.zip"), "replace": True},
    }
