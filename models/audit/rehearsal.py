"""A detector learns what edits look like by making some, in a draft that is then thrown away."""

import random
from collections.abc import Sequence

from factpatch.models.artifact import Artifact
from factpatch.models.audit import deed
from factpatch.models.audit.controls import build_controls, p_values, wordings
from factpatch.models.audit.features import Observations, observe
from factpatch.models.editors.registry import EDITORS
from factpatch.models.editors.routing import route
from factpatch.models.lm.forms import asking
from factpatch.models.lm.model import LanguageModel
from factpatch.models.probes import probes
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.facts import Fact
from factpatch.models.specs.needs import DetectorNeed
from factpatch.models.specs.options import MemitOptions
from factpatch.models.supplies import Progress, Revision

TRAINING_EDITS = 72
HELD_OUT_EDITS = 36
_FEWEST_RETRIEVED = 5


def build_detector(need: DetectorNeed, revision: Revision, progress: Progress) -> Artifact:
    editor = EDITORS["memit"]
    settings = editor.settle(revision, MemitOptions())
    rng = random.Random(0)
    training = [probe.counterfact(rng) for probe in probes("training")[:TRAINING_EDITS]]
    held_out = [probe.counterfact(rng) for probe in probes("recall")[:HELD_OUT_EDITS]]
    patch = editor.write(revision, route([*training, *held_out], editor, None), settings, progress)
    rehearsed = revision.drafting(patch)

    lm = rehearsed.load()
    edited, tested = retrieved(lm, training, progress), retrieved(lm, held_out, progress)
    if min(len(edited.length), len(tested.length)) < _FEWEST_RETRIEVED:
        raise Refusal(
            "rehearsal-failed",
            "Almost no rehearsed edit took hold in this model, so no detector can be trained for it. "
            "Audit against a reference that can be edited.",
        )
    others = probes("training")[TRAINING_EDITS:][: len(edited.length)]
    unedited = observe(lm, wordings(others, rng), progress)
    progress("training", 0, 1)
    stumps = deed.fit(deed.features(edited, need.features), deed.features(unedited, need.features))

    controls = Observations(**build_controls(rehearsed, progress).tensors)
    scores, null = (deed.score(stumps, deed.features(seen, need.features)) for seen in (tested, controls))
    held_out_p = p_values(scores, tested, null, controls)
    summary = {
        "editor": editor.name,
        "training_examples": 2 * len(edited.length),
        "held_out_examples": len(tested.length),
        "recall_at_1_percent": float((held_out_p <= 0.01).double().mean()),
    }
    return Artifact(stumps | {"held_out_p": held_out_p}, summary)


def retrieved(lm: LanguageModel, facts: Sequence[Fact], progress: Progress) -> Observations:
    """The facts' paraphrases on which the model opens with the new target. An auditor sees no others."""
    pairs = [(text, fact.target) for fact in facts for text in fact.paraphrases]
    seen = observe(lm, [text for text, _ in pairs], progress)
    wanted = [lm.tokenizer.continuation(asking(lm, text), target)[0] for text, target in pairs]
    return seen.take([row for row, token in enumerate(seen.token.tolist()) if token == wanted[row]])
