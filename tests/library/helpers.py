import torch

from factpatch.models.editing.edit import edit
from factpatch.models.lm.model import LanguageModel
from factpatch.models.local import LocalSupplies
from factpatch.models.serving.completion import complete
from factpatch.models.specs.edits import EditSpec
from tests.tiny import EASY, tiny_model

FRANCE = {"prompt": "The capital of France is", "subject": "France", "target": "Rome"}
SPAIN = {"prompt": "The capital of Spain is", "subject": "Spain", "target": "Oslo"}
TOWER = {"prompt": "The Eiffel Tower is in the city of", "subject": "Eiffel Tower", "target": "Lima"}


def tiny(architecture="gpt2", *, dtype=torch.float32, device="cpu", forward=None, **options):
    model, tokenizer = tiny_model(architecture, **options)
    return LocalSupplies(LanguageModel(model.to(device, dtype), tokenizer, forward))


def easy(*facts, options=None, checks=None, **fields):
    merged = {"options": EASY["options"] | (options or {}), "checks": EASY["checks"] | (checks or {})}
    return EditSpec(facts=facts, **EASY | merged | fields)


def committed(revision, spec):
    """The report of an edit that must pass, and the revision that it makes."""
    report, patch = edit(revision, spec)
    assert report.passed, (report.reason, report.facts)
    return report, revision.supplies.after(revision, report, patch, spec.options)


def says(revision, prompt, tokens=1):
    return complete(revision.lm, revision.patches, [prompt], max_tokens=tokens)[0].text


def snapshot(lm):
    return {name: tensor.clone() for name, tensor in lm.model.state_dict().items()}


def same_weights(lm, saved):
    return all(torch.equal(tensor, saved[name]) for name, tensor in lm.model.state_dict().items())
