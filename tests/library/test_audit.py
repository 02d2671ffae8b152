import pytest
import torch
from sklearn.ensemble import AdaBoostClassifier

from factpatch.models.artifact import Artifact
from factpatch.models.audit import deed
from factpatch.models.audit.controls import p_values
from factpatch.models.audit.features import Observations, observe
from factpatch.models.audit.run import audit, verdict
from factpatch.models.specs.audits import AuditSpec
from factpatch.models.specs.base import Refusal
from tests.library.helpers import tiny


def test_features_are_the_last_blocks_output_and_the_top_probabilities():
    lm, prompts = tiny().lm, ["The capital of France is not", "Peru has"]
    outputs = []
    lm.model.transformer.h[-1].register_forward_hook(lambda *call: outputs.append(call[2][0, -1]))
    for prompt, row in zip(prompts, deed.features(observe(lm, prompts), "hs+pd"), strict=True):
        logits = lm.model(torch.tensor([lm.tokenizer.plain(prompt).tokens])).logits[0, -1]
        torch.testing.assert_close(
            row, torch.cat([outputs[-1], logits.softmax(-1).sort(descending=True).values])
        )


def test_stored_stumps_decide_as_scikit_learn_does():
    rows = torch.randn(300, 6, generator=torch.Generator().manual_seed(0))
    edited, unedited, new = rows[:100] + 0.6, rows[100:200], rows[200:]
    stumps = Artifact.from_bytes(Artifact(deed.fit(edited, unedited), {}).to_bytes()).tensors
    reference = AdaBoostClassifier(random_state=0).fit(torch.cat([edited, unedited]), [1] * 100 + [0] * 100)
    assert (2 * deed.score(stumps, new)).tolist() == pytest.approx(
        reference.decision_function(new.numpy()).tolist()
    )


def simulated(count, confidence, seed):
    """Unedited facts whose scores rise with the model's confidence and the prompt's length."""
    generator = torch.Generator().manual_seed(seed)
    top = torch.empty(count, 1).uniform_(*confidence, generator=generator)
    length = torch.randint(4, 30, (count,), generator=generator)
    scores = top[:, 0].logit() + length.log() + 0.5 * torch.randn(count, generator=generator)
    return scores.double(), Observations(top, top, length, length)


def test_p_values_keep_their_rate_among_facts_that_the_model_knows_well():
    controls = simulated(1100, (0.01, 0.95), 0)
    scores, seen = simulated(4000, (0.8, 0.95), 1)
    assert (scores > controls[0].quantile(0.95)).double().mean() > 0.25
    assert (p_values(scores, seen, *controls) <= 0.05).double().mean() == pytest.approx(0.05, abs=0.025)
    assert p_values(scores + 9, seen, *controls).unique().tolist() == [1 / 1101]
    assert p_values(scores - 9, seen, *controls).unique().tolist() == [1]


def test_a_detector_that_scores_everything_alike_flags_nothing():
    (_, controls), (_, seen) = simulated(1100, (0.1, 0.9), 0), simulated(50, (0.1, 0.9), 1)
    assert p_values(torch.ones(50).double(), seen, torch.ones(1100).double(), controls).min() > 0.5


@pytest.mark.parametrize(
    ("p_value", "recall", "said"),
    [(0.01, 0.1, "edited"), (0.02, 0.5, "unedited"), (0.9, 0.49, "inconclusive")],
)
def test_a_weak_detector_cannot_clear_a_fact(p_value, recall, said):
    assert verdict(p_value, recall, 0.01) == said


def test_a_reference_of_another_shape_and_an_overlong_prompt_are_refused():
    revision = tiny(taught=False).revision()
    with pytest.raises(Refusal, match="reference is llama"):
        audit(revision, AuditSpec(facts=[{"prompt": "x"}]), tiny("llama", taught=False).revision())
    with pytest.raises(Refusal, match="Fact 0 has 300 tokens"):
        audit(revision, AuditSpec(facts=[{"prompt": "The" + " of" * 299}]))
