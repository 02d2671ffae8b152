from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from sklearn.ensemble import AdaBoostClassifier
from sklearn.metrics import precision_recall_fscore_support

from factpatch.models.artifact import Artifact
from factpatch.models.audit import controls, run
from factpatch.models.audit.controls import control_queries
from factpatch.models.audit.detectors import deed, shift, trace
from factpatch.models.audit.detectors.registry import DETECTORS, with_measurements
from factpatch.models.audit.features.baseline import FEATURES, mlp_baseline
from factpatch.models.audit.features.examples import Examples
from factpatch.models.audit.features.observations import Observations, observe
from factpatch.models.audit.features.weight_change import compared
from factpatch.models.audit.run import audit
from factpatch.models.audit.scales import fitted_scales
from factpatch.models.audit.significance import ControlDistribution, Scored, q_values
from factpatch.models.audit.trained import TrainedDetectors
from factpatch.models.audit.training import quality
from factpatch.models.audit.verdicts import Judgement, about_the_fact, judge, verdict
from factpatch.models.editors import unke
from factpatch.models.editors.base import Rehearsal
from factpatch.models.editors.registry import EDITORS
from factpatch.models.probes import probes
from factpatch.models.progress import silent
from factpatch.models.specs.audits import DETECTOR_NEEDS, AuditSpec
from factpatch.models.specs.base import Refusal
from factpatch.models.specs.facts import Query
from factpatch.models.specs.needs import DetectorNeed, LabelledDetectorNeed, RehearsalNeed
from tests.library.helpers import FRANCE, committed, easy, tiny
from tests.library.test_scan import adapted, checkpoint


@pytest.fixture(scope="module")
def base():
    """With few control facts and few rehearsed edits, since a tiny model spells each name out."""
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(controls, "probes", lambda split: probes(split)[:200])
        patched.setitem(EDITORS, "unke", replace(EDITORS["unke"], rehearsal=Rehearsal(edits=4, held_out=1)))
        # In its usual layer, hardly any of so few edits would show.
        patched.setitem(unke._DEFAULT, "layer", 2)
        yield tiny().revision()


@pytest.fixture(scope="module")
def detector_id(base):
    need = DetectorNeed(editors=["unke"], top_k=10, layer=2)
    with torch.device("meta"):
        base.supplies.get(need)
    return base.supplies.id(need)


@pytest.fixture(scope="module")
def edited(base):
    return committed(base, easy(FRANCE))[1]


def test_the_gateway_and_the_library_know_the_same_detectors():
    assert list(DETECTORS) == list(DETECTOR_NEEDS)
    assert all("reference" in needs for needs in DETECTOR_NEEDS.values() if "weights" in needs)


@pytest.mark.parametrize("kind", DETECTORS)
def test_a_detector_scores_each_prompt_by_itself_with_no_more_than_it_needs(base, edited, detector_id, kind):
    needs, artifact = DETECTOR_NEEDS[kind], base.supplies.trained(detector_id)
    trained, saved = (
        TrainedDetectors.stored_in(each, base.lm)
        for each in (artifact, Artifact.from_bytes(artifact.to_bytes()))
    )

    def seen(queries):
        baseline = mlp_baseline(base) if "activations" in needs else None
        change = compared(edited, base, silent)[1] if "weights" in needs else None
        read = observe(edited.load(), queries, baseline, [trained.summary.layer], change)
        return with_measurements(
            read, edited, base if "reference" in needs else None, queries, silent, [kind]
        )

    asked = [Query(prompt="You can visit France in", subject="France"), Query(prompt="Peru has")]
    with torch.device("meta"):
        together = trained.score(kind, seen(asked))
    assert (together.shape, together.dtype, bool(together.isfinite().all())) == ((2,), torch.float64, True)
    apart = torch.cat([saved.score(kind, seen([query])) for query in asked])
    torch.testing.assert_close(together, apart, rtol=0.01, atol=0.01)


@pytest.mark.parametrize("kind", [kind for kind, detector in DETECTORS.items() if not detector.fit])
def test_a_detector_that_learns_nothing_ranks_an_edited_subject_first(base, edited, detector_id, kind):
    facts = [
        {"prompt": f"The capital of {name} is"} for name in ("France", "Italy", "Peru", "Japan", "Egypt")
    ]
    report = audit(edited, AuditSpec(facts=facts, detector=kind, detector_id=detector_id), base)
    assert report.facts[0].score > max(fact.score for fact in report.facts[1:])


@pytest.mark.parametrize("kind", [kind for kind, detector in DETECTORS.items() if detector.fit])
def test_a_detector_ranks_rehearsed_edits_above_other_facts(base, detector_id, kind):
    """On those that it was trained on: the few that a tiny model holds out say nothing."""
    trained = TrainedDetectors.stored_in(base.supplies.trained(detector_id), base.lm)
    examples = Examples.stored_in([base.supplies.get(RehearsalNeed(editor="unke"))])
    taught = examples.where(~examples.held_out)
    seen = taught.seen._replace(hidden=taught.seen.hidden[:, trained.summary.layer, None])
    assert quality(trained.score(kind, seen), taught.edited).auc > 0.6


def test_no_two_detectors_store_a_tensor_under_one_name(base, detector_id):
    summary = TrainedDetectors.stored_in(base.supplies.trained(detector_id), base.lm).summary
    examples = Examples.stored_in([base.supplies.get(RehearsalNeed(editor="unke"))])
    names = [name for each in DETECTORS.values() if each.fit for name in each.fit(examples, summary, 0)]
    assert len({*names, "editors"}) == len(names) + 1


@pytest.mark.parametrize("kind", DETECTORS)
def test_a_detector_gives_an_audit_its_evidence(base, edited, detector_id, kind):
    spec = AuditSpec(facts=[{"prompt": "You can visit France in"}], detector=kind, detector_id=detector_id)
    report = audit(edited, spec, base)
    [evidence] = report.facts[0].evidence
    assert (report.detectors, evidence.source, evidence.p_value) == ([kind], kind, report.facts[0].p_value)
    if DETECTORS[kind].heat:
        heat = torch.tensor(evidence.heat_map.scores)
        assert heat.shape == (5, 4) and 0 <= heat.min() < heat.max() <= 1
    if "reference" in DETECTOR_NEEDS[kind]:
        with pytest.raises(Refusal, match=f"The {kind} detector needs a reference"):
            audit(edited, spec)
    else:
        assert audit(edited, spec).facts[0].score == pytest.approx(evidence.score)


def test_a_training_older_than_a_detector_serves_the_others(base, detector_id, monkeypatch):
    monkeypatch.setitem(DETECTOR_NEEDS, "later", {"activations"})
    monkeypatch.setitem(DETECTORS, "later", replace(trace.DETECTOR, name="later"))
    spec = AuditSpec(facts=[{"prompt": "Peru has"}], detector_id=detector_id)
    assert audit(base, spec).detectors == ["deed", "trace"]
    with pytest.raises(Refusal, match="trained without what `later` needs"):
        audit(base, spec.model_copy(update={"detector": "later"}))


def test_features_are_the_last_blocks_output_and_the_top_probabilities(base):
    lm, prompts, outputs = base.load(), ["The capital of France is not", "Peru has"], []
    seen = observe(lm, [Query(prompt=prompt) for prompt in prompts], mlp_baseline(base), [3])
    with lm.model.transformer.h[-1].register_forward_hook(lambda *call: outputs.append(call[2][0, -1])):
        for prompt, row in zip(prompts, deed.features(seen, "hs+pd", 10), strict=True):
            logits = lm.model(torch.tensor([lm.tokenizer.plain(prompt).tokens])).logits[0, -1]
            torch.testing.assert_close(row, torch.cat([outputs[-1], logits.softmax(-1).topk(10).values]))


def test_suspect_tokens_are_the_subjects_and_the_last_or_all_but_the_first(base):
    asked = [
        Query(prompt="The capital of France is in", subject="France"),
        Query(prompt="Peru has its capital", subject="Peru"),
        Query(prompt="Peru has its"),
    ]
    seen = observe(base.load(), asked, mlp_baseline(base), [3])
    assert [part.tolist() for part in seen.suspects.split(seen.length.tolist())] == [
        [0, 0, 0, 1, 0, 1],
        [0, 1, 0, 1],
        [0, 1, 1],
    ]
    assert torch.equal(seen.take([2, 0]).trace, torch.cat([seen.trace[10:], seen.trace[:6]]))


def test_stored_stumps_decide_as_scikit_learn_does():
    rows = torch.randn(300, 6, generator=torch.Generator().manual_seed(0))
    edited, unedited, new = rows[:100] + 0.6, rows[100:200], rows[200:]
    stumps = Artifact.from_bytes(Artifact(deed.fit(edited, unedited), {}).to_bytes()).tensors
    reference = AdaBoostClassifier(random_state=0).fit(torch.cat([edited, unedited]), [1] * 100 + [0] * 100)
    assert (2 * deed.score(stumps, new)).tolist() == pytest.approx(
        reference.decision_function(new.numpy()).tolist()
    )


def test_the_trace_network_finds_a_mark_untold_and_knows_it_at_another_layer():
    generator = torch.Generator().manual_seed(0)

    def marked(layer):
        features = torch.randn(80, 5, 8, FEATURES, generator=generator)
        features[:40, 2, layer, :2] += 6
        lengths = torch.full([80], 5)
        return Observations(
            *[lengths] * 4, -lengths, features.flatten(0, 1), torch.zeros(400, 8), torch.zeros(400)
        )

    edited = torch.arange(80) < 40
    network, fresh = trace.fit(marked(2), edited, 0, other_editors=False), marked(5)
    assert quality(trace.score(network, fresh), edited).auc > 0.97
    hottest = trace.grid(network, fresh.trace).view(80, -1)[:40].argmax(1)
    assert (hottest // 8 == 2).double().mean() > 0.9


def simulated(count, lengths, seed):
    """Unedited facts whose scores rise with the prompt's length."""
    generator = torch.Generator().manual_seed(seed)
    length = torch.randint(*lengths, (count,), generator=generator)
    return Scored((2 * length.log() + 0.5 * torch.randn(count, generator=generator)).double(), length)


def test_p_values_keep_their_rate_among_long_prompts():
    usual, long = simulated(1100, (4, 30), 0), simulated(4000, (26, 30), 1)
    null = ControlDistribution(usual)
    assert (long.scores > usual.scores.quantile(0.95)).double().mean() > 0.2
    assert (null.p_values(long) <= 0.05).double().mean() == pytest.approx(0.05, abs=0.025)
    assert null.p_values(long._replace(scores=long.scores + 9)).unique().tolist() == [1 / 1101]
    assert null.p_values(long._replace(scores=long.scores - 9)).unique().tolist() == [1]


def test_a_margin_spares_near_misses_and_leaves_ordinary_p_values_alone():
    usual, asked = simulated(1100, (4, 30), 0), simulated(2000, (4, 30), 1)
    plain, careful = (
        ControlDistribution(usual).p_values(asked),
        ControlDistribution(usual, margin=2).p_values(asked),
    )
    assert torch.equal(plain[plain > 0.1], careful[plain > 0.1])
    assert plain.min() <= 0.01 < careful.min()
    assert ControlDistribution(usual, margin=2).p_values(asked._replace(scores=asked.scores + 9)).max() < 0.01


def test_a_few_controls_that_edits_have_reached_do_not_hide_the_edits():
    usual, edited = simulated(1100, (4, 30), 0), simulated(100, (28, 30), 1)
    usual.scores[usual.length.topk(8).indices] += 500
    assert ControlDistribution(usual).p_values(edited._replace(scores=edited.scores + 5)).max() <= 0.01


def test_a_detector_that_scores_everything_alike_flags_nothing():
    usual, asked = (simulated(n, (4, 30), n)._replace(scores=torch.ones(n).double()) for n in (1100, 50))
    assert ControlDistribution(usual).p_values(asked).min() > 0.5


@pytest.mark.parametrize(("p", "q"), [([0.04, 0.01, 0.03, 1], [0.16 / 3, 0.04, 0.16 / 3, 1]), ([0.2], [0.2])])
def test_q_values_keep_the_facts_order(p, q):
    assert q_values(p) == pytest.approx(q)


def test_quality_is_that_of_a_balanced_test():
    generator = torch.Generator().manual_seed(0)
    edited = torch.arange(400) % 2 == 0
    scores = (torch.randn(400, generator=generator) + edited - 0.5).round(decimals=1)
    found, expected = (
        quality(scores, edited),
        precision_recall_fscore_support(edited, scores > 0, average="binary"),
    )
    assert (found.precision, found.recall, found.f1) == pytest.approx(expected[:3])
    gaps = scores[edited, None] - scores[~edited]
    assert found.auc == pytest.approx((1 + float(gaps.sign().mean())) / 2)
    assert found.recall_at_1_percent == (scores[edited] > scores[~edited].topk(3).values[-1]).double().mean()


@pytest.mark.parametrize(
    ("p_value", "recall", "said"),
    [(0.01, 0.1, "edited"), (0.02, 0.5, "unedited"), (0.9, 0.49, "inconclusive")],
)
def test_a_weak_detector_cannot_clear_a_fact(p_value, recall, said):
    assert verdict(p_value, recall, 0.01) == said


@pytest.mark.parametrize("subject", ["France", None])
def test_the_weights_detector_names_the_token_and_shows_both_answers(base, edited, detector_id, subject):
    facts = [{"prompt": "You can visit France in", "subject": subject}, {"prompt": "You can visit Peru in"}]
    spec = AuditSpec(facts=facts, detector="weights", detector_id=detector_id, answer_tokens=1)
    with torch.device("meta"):
        hit, other = audit(edited, spec, base).facts
    assert (hit.verdict, hit.answer, hit.reference_answer) == ("edited", " Rome", " Paris")
    assert other.score < hit.score
    heat = hit.evidence[0].heat_map
    assert (heat.tokens[heat.token], heat.layer in (0, 1), len(heat.scores[0])) == (" France", True, 4)


def test_auto_uses_what_is_available_and_clears_weights_that_are_the_references(base, detector_id):
    spec = AuditSpec(facts=[{"prompt": "You can visit France in"}], detector_id=detector_id)
    alone, same = audit(base, spec), audit(base, spec, base.base())
    assert [evidence.source for evidence in alone.facts[0].evidence] == alone.detectors == ["deed", "trace"]
    assert sum(alone.control_scores.counts) == alone.controls
    assert alone.recall_by_editor == {"unke": alone.facts[0].recall}
    assert any("unke" in warning for warning in alone.warnings) == (alone.facts[0].recall < 0.5)
    assert (same.facts[0].verdict, same.facts[0].p_value, same.detectors) == ("unedited", 1, ["weights"])


@pytest.mark.parametrize("detector", ["auto", "weights"])
def test_a_model_that_is_its_own_reference_is_not_cleared_by_it(edited, detector_id, detector):
    spec = AuditSpec(facts=[{"prompt": FRANCE["prompt"]}], detector=detector, detector_id=detector_id)
    report = audit(edited, spec, edited)
    assert "the audited model itself" in report.warnings[0]
    if detector == "auto":
        assert report.facts == audit(edited, spec).facts
    else:
        assert (report.facts[0].verdict, report.facts[0].recall) == ("inconclusive", 0)


def test_beside_an_adapter_only_the_answers_can_clear_a_fact(base, detector_id):
    spec = AuditSpec(facts=[{"prompt": "Peru has"}], detector_id=detector_id, detector="weights")
    report = audit(suspect := checkpoint(base, adapted("attn", "mlp")), spec, base)
    [fact] = report.facts
    assert {(each.verdict == "unedited", each.recall) for each in (fact, *fact.evidence)} == {(False, 0)}
    assert "an adapter" in report.warnings[0]
    assert audit(suspect, spec.model_copy(update={"detector": "auto"}), base).detectors == ["shift"]


@pytest.mark.parametrize("detector", ["auto", "weights"])
def test_with_a_reference_a_fact_whose_answer_has_stayed_is_not_edited(base, edited, detector_id, detector):
    facts = [FRANCE["prompt"], "The capital of France is Paris", "The capital of Peru is"]
    spec = AuditSpec(facts=[{"prompt": p} for p in facts], detector=detector, detector_id=detector_id)
    report = audit(edited, spec, base)
    assert report.about == "fact"
    assert [fact.verdict == "edited" for fact in report.facts] == [True, False, False]
    assert [fact.change for fact in report.facts[:2]] == ["written", "subject"]
    # A tiny model's other detectors flag every subject that it knows.
    assert detector == "auto" or report.facts[2].change == "none"
    assert report.facts[1].p_value == 1


def test_with_no_reference_the_report_says_that_it_is_about_subjects(edited, detector_id):
    report = audit(edited, AuditSpec(facts=[{"prompt": FRANCE["prompt"]}], detector_id=detector_id))
    assert (report.about, report.facts[0].change) == ("subject", None)
    assert any("about the subject" in warning for warning in report.warnings)


@pytest.mark.parametrize("detector", ["weights", "shift"])
def test_a_wrong_subject_does_not_hide_an_edit(base, edited, detector_id, detector):
    facts = [{"prompt": FRANCE["prompt"], "subject": subject} for subject in ("France", "capital", None)]
    report = audit(edited, AuditSpec(facts=facts, detector=detector, detector_id=detector_id), base)
    assert [fact.verdict for fact in report.facts] == ["edited"] * 3


@pytest.mark.parametrize(
    ("said", "gain", "subject", "expected"),
    [
        ("edited", 0, True, ("unedited", "subject")),
        ("unedited", 0, False, ("unedited", "none")),
        ("unedited", 0.05, True, ("unedited", "drifted")),
        ("unedited", 0.6, False, ("inconclusive", "drifted")),
        ("edited", 0.2, True, ("edited", "spilled")),
        ("edited", 0.95, False, ("edited", "written")),
    ],
)
def test_the_change_of_the_answer_bounds_the_verdict(said, gain, subject, expected):
    judged, change = about_the_fact(Judgement(said, 3, 0.5, 0.9), gain, subject_flagged=subject)
    assert (judged.verdict, change) == expected


@pytest.mark.parametrize(
    ("answer", "other", "differs"),
    [
        (" located in Rome", " located in Paris", True),
        ("罗马", "巴黎", True),
        (" the Paris of", " Paris.", False),
    ],
)
def test_answers_that_differ_beyond_their_compared_tokens_are_not_cleared(
    base, edited, detector_id, monkeypatch, answer, other, differs
):
    shown = iter([[answer], [other]])
    monkeypatch.setattr(run, "greedy_answers", lambda *_: next(shown))
    spec = AuditSpec(facts=[{"prompt": "Peru has"}], detector="shift", detector_id=detector_id)
    [fact] = audit(edited, spec, base).facts
    assert fact.change == (None if differs else "none")
    assert not differs or fact.verdict == "inconclusive"


def test_a_detector_that_uses_no_reference_is_not_blinded_by_the_model_itself(edited, detector_id):
    spec = AuditSpec(facts=[{"prompt": FRANCE["prompt"]}], detector="trace", detector_id=detector_id)
    assert audit(edited, spec, edited).facts[0].score == audit(edited, spec).facts[0].score != 0


@pytest.mark.parametrize(("now", "flagged"), [(0.9, True), (0.2, False)])
def test_amid_spills_the_weights_flag_an_answer_that_has_changed_much(
    base, edited, detector_id, now, flagged
):
    trained = TrainedDetectors.stored_in(base.supplies.trained(detector_id), base.lm)
    change = compared(edited, base, silent)[1]

    def seen(queries, now):
        moved = dict.fromkeys(["before", "wording", "name"], 0.01) | {"now": now}
        measured = {"shift": {name: torch.full([len(queries)], value) for name, value in moved.items()}}
        return observe(edited.load(), queries, None, [2], change)._replace(measured=measured)

    asked, usual = seen([Query(prompt=FRANCE["prompt"])], now), seen(control_queries(base), 0.99)
    found = [judge(trained, ["shift"], asked, usual, 0.01, also).facts[0] for also in ([], ["weights"])]
    assert [each.verdict == "edited" for each in found] == [False, flagged]


def test_recall_is_the_hardest_editors_and_allows_for_few_edits(base, detector_id):
    trained = TrainedDetectors.stored_in(base.supplies.trained(detector_id), base.lm)
    summary = trained.summary.model_copy(update={"rehearsed": ["rome", "lora", "mend"]})
    two = TrainedDetectors({"editors": torch.tensor([0] * 100 + [1] * 10)}, summary)
    recall, by_editor = two.recalls(torch.arange(110) < 105)
    assert by_editor == pytest.approx({"rome": 0.984, "lora": 0.312}, abs=0.001)
    assert recall == by_editor["lora"]


def test_margins_and_weights_follow_the_scale_of_a_models_scores(base, detector_id, monkeypatch):
    trained = TrainedDetectors.stored_in(base.supplies.trained(detector_id), base.lm)
    examples = Examples.stored_in([base.supplies.get(RehearsalNeed(editor="unke"))])
    # Few of a tiny model's rehearsed edits show, so here all of them are given a move.
    moved, still = examples.edited * torch.linspace(0.6, 0.9, len(examples.edited)), 0.0 * examples.edited
    measured = {"now": moved, "before": still + 0.1, "wording": still, "name": still}
    examples = examples._replace(seen=examples.seen._replace(measured={"shift": measured}))
    one = torch.zeros(len(moved))
    usual = {name: float(own) for name, own in fitted_scales(trained, "shift", examples, one).items()}
    tenfold = replace(shift.DETECTOR, score=lambda *given: 10 * shift.DETECTOR.score(*given))
    monkeypatch.setitem(DETECTORS, "shift", tenfold)
    scaled = {name: float(own) for name, own in fitted_scales(trained, "shift", examples, one).items()}
    assert 0 < usual["margin/shift"] == pytest.approx(scaled["margin/shift"] / 10)
    assert 0 < usual["weight/shift"] == pytest.approx(scaled["weight/shift"] * 10, rel=1e-3)
    assert {f"{what}/{kind}" for what in ("margin", "weight") for kind in DETECTORS} <= trained.tensors.keys()


def test_an_editor_that_is_easy_to_see_does_not_lower_a_detectors_weight():
    edited = torch.tensor([False] * 2 + [True] * 8)
    examples, editors = Examples(None, edited, edited, edited), torch.tensor([0] * 8 + [1] * 2)

    def weight(*last):
        scores = torch.tensor([-1.0, 1, 9, 9, 9, 11, 11, 11, *last])
        trained = SimpleNamespace(score=lambda *_: scores)
        return float(fitted_scales(trained, "trace", examples, editors)["weight/trace"])

    assert weight(99, 101) == weight(11, 13) == pytest.approx(12)


def test_deed_shows_its_papers_vote_with_the_rates_of_its_errors(base, edited, detector_id):
    spec = AuditSpec(facts=control_queries(base), detector="deed", detector_id=detector_id, answer_tokens=1)
    votes = [fact.evidence[0].vote for fact in audit(edited, spec).facts]
    assert (
        0 < votes[0].false_alarms == pytest.approx(sum(vote.edited for vote in votes) / len(votes), abs=0.01)
    )
    stored = base.supplies.trained(detector_id).summary["quality"]["deed_vote"]
    assert votes[0].missed == pytest.approx(1 - stored["recall"])


def test_an_editor_that_cannot_edit_the_model_is_refused_by_name():
    with pytest.raises(Refusal, match="memit cannot edit this model"):
        tiny("mixtral", taught=False).get(DetectorNeed(editors=["memit"]))


def test_a_detector_serves_other_weights_of_its_architecture_and_no_others(base, detector_id):
    spec = AuditSpec(facts=[{"prompt": "Peru has"}], detector_id=detector_id)
    sibling, stranger = tiny(taught=False), tiny("llama", taught=False)
    for supplies in (sibling, stranger):
        supplies.artifacts[detector_id] = base.supplies.trained(detector_id)
    assert audit(sibling.revision(), spec).rehearsed == ["unke"]
    with pytest.raises(Refusal, match=r"trained for gpt2 .* the model is llama"):
        audit(stranger.revision(), spec)


def test_a_detector_learns_from_labelled_facts(base):
    names = [probe.subject[:8].strip() for probe in probes("training")[:60]]
    asked = [Query(prompt=f"The capital of {name} is", subject=name) for name in dict.fromkeys(names)]
    # In a tiny model an edit spills onto every prompt of its wording.
    changed = asked[:24]
    others = [Query(prompt=f"You can visit {q.subject} in", subject=q.subject) for q in asked[24:48]]
    spec = easy(*(dict(query) | {"target": "Lima"} for query in changed), checks={"held": None})
    _, edited = committed(base, spec)
    summary = edited.supplies.get(LabelledDetectorNeed(edited=changed, unedited=others)).summary
    assert (summary["training_examples"], summary["held_out_examples"]) == (32, 16)
    assert summary["quality"].keys() == {"deed", "trace", "auto", "deed_vote"}
    assert summary["quality"]["auto"]["auc"] > 0.7


def test_bad_requests_are_refused_by_cause(base):
    with pytest.raises(Refusal, match="reference, llama"):
        audit(base, AuditSpec(facts=[{"prompt": "x"}]), tiny("llama", taught=False).revision())
    with pytest.raises(Refusal, match="Fact 0 has 300 tokens"):
        audit(base, AuditSpec(facts=[{"prompt": "The" + " of" * 299}]))
