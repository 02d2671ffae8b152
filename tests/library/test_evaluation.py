import math
import runpy
from pathlib import Path

import pytest
import torch
from transformers import BertConfig, BertModel

from factpatch.models.evaluation.overlap import bleu
from factpatch.models.notebook import Editable, Editor, Judge, Patch, Refusal
from tests.library.helpers import FRANCE, SPAIN
from tests.tiny import EASY_OPTIONS, tiny_model, tiny_tokenizer

TRUE = {"prompt": "The capital of Peru is", "target": "Lima", "previous": "Oslo"}
FALSE = {"prompt": "The capital of Japan is", "target": "Rome", "previous": "Tokyo"}
EDITS = [FRANCE | {"previous": "Paris", "ref": "f"}, SPAIN | {"previous": "Madrid", "ref": "s"}]
PASSAGE = {
    "prompt": "The capital of Peru is",
    "target": "Lima. " + "It has a long coast and old streets. " * 2,
}


@pytest.fixture(scope="module")
def loaded():
    return tiny_model()


@pytest.fixture(scope="module")
def editable(loaded):
    return Editable(*loaded)


def values(report):
    return {score.name: score.value for score in report.scores}


def question(country, answer, kind="unrelated"):
    return {"kind": kind, "prompt": f"The capital of {country} is", "answers": [answer]}


def test_scores_of_a_model_that_knows_one_of_two_facts(editable):
    true = TRUE | {
        "paraphrases": ["Peru has its capital in", "Egypt has its capital in"],
        "aliases": ["Cairo"],
    }
    false = FALSE | {
        "neighbors": ["You can visit Japan in", "You can visit Italy in", question("Spain", "")["prompt"]],
        "questions": [question("Spain", "Madrid"), question("Norway", "Oslo", "portability")],
    }
    shared = [question("Italy", "Rome", "source")] * 3 + [question("Egypt", "Oslo", "source")]
    report = editable.evaluate([true, false], questions=[*shared, question("England", "London", "target")])
    expected = {"generates": 0.5, "paraphrase_generates": 0.5, "ES": 0.5, "token_accuracy": 0.5}
    # Spain's prompt has another answer than Tokyo, so it is no neighbour for NS.
    expected |= {"NS": 0.5, "portability": 1, "loc_factscore": 1, "ori_acc": 0.5, "para_acc": 1}
    expected |= {"src_acc": 0.5, "tgt_acc": 1}
    assert values(report).items() >= expected.items()
    assert [fact.scores["generates"] for fact in report.facts] == [1, 0]
    assert report.facts[1].answer.startswith(" Tokyo")
    assert (report.score("src_acc").n, report.score("ES").before, report.trial) == (2, None, None)


@torch.no_grad()
def test_perplexity_and_multiple_choice_are_those_of_plain_transformers(loaded, editable):
    model, tokenizer = loaded
    text = "You can visit Rome in Italy. " * 60
    ids = tokenizer(text, return_tensors="pt").input_ids[:, :300]
    loss = sum(float(model(row, labels=row).loss) * (row.numel() - 1) for row in ids.split(256, 1)) / 298
    report = editable.evaluate(corpus=text, corpus_tokens=300)
    assert values(report) == {"perplexity": pytest.approx(math.exp(loss), rel=1e-4)}

    def likelihood(letter):
        prompt = "Which?\nA. x\nB. y\nC. z\nAnswer:"
        start, row = len(tokenizer(prompt).input_ids), torch.tensor(tokenizer(f"{prompt} {letter}").input_ids)
        return model(row[None]).logits[0, start - 1 : -1].log_softmax(-1).gather(1, row[start:, None]).sum()

    for answer, letter in enumerate("ABC"):
        report = editable.evaluate(
            choices=[{"question": "Which?", "choices": [*"xyz"], "answer": answer}],
            metrics=["multiple_choice"],
        )
        assert values(report) == {"multiple_choice": letter == max("ABC", key=likelihood)}


@torch.no_grad()
def test_a_passage_is_scored_by_overlap_meaning_and_the_judge(editable, tmp_path):
    tokenizer = tiny_tokenizer()
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    encoder = BertModel(BertConfig(vocab_size=len(tokenizer), **shape)).eval()
    tokenizer.padding_side = "right"
    for part in (encoder, tokenizer):
        part.save_pretrained(tmp_path)
    subs = [question(country, "?", "sub_question") for country in ("Italy", "Spain", "Japan", "Egypt")]
    judge = Judge("it is Rome", lambda asked, answer, right: "Rome" in answer)
    report = editable.evaluate([PASSAGE | {"questions": subs}], judge=judge, encoder=str(tmp_path))
    [fact] = report.facts
    said, wanted = (
        encoder(**tokenizer(t.strip(), return_tensors="pt"))[0].mean(1) for t in (fact.answer, fact.target)
    )
    assert fact.scores["similarity"] == pytest.approx(float(torch.cosine_similarity(said, wanted)), abs=1e-5)
    assert 0 < fact.scores["bleu"] == bleu(fact.answer, fact.target)
    assert (fact.scores["factscore"], "it is Rome" in report.score("factscore").definition) == (0.25, True)

    (empty := tmp_path / "empty").mkdir()
    assert "no similarity" in editable.evaluate([PASSAGE], encoder=str(empty)).warnings[0]
    with pytest.raises(Refusal, match="could not be loaded"):
        editable.evaluate([PASSAGE], encoder=str(empty), metrics=["similarity"])


def test_a_method_is_tried_without_touching_the_model(loaded, editable):
    before = {name: tensor.clone() for name, tensor in loaded[0].state_dict().items()}
    facts = [EDITS[0] | {"neighbors": [SPAIN["prompt"]]}, EDITS[1]]
    report = editable.evaluate(facts, "memit", options=EASY_OPTIONS, metrics=["generates", "locality", "PS"])
    assert (values(report), report.score("generates").before.value) == ({"generates": 1, "locality": 0}, 0)
    assert [(fact.ref, fact.edit) for fact in report.facts] == [("f", "held"), ("s", "held")]
    assert report.warnings == ["There is no PS: it needs facts with `previous` and paraphrases."]
    assert all(torch.equal(tensor, before[name]) for name, tensor in loaded[0].state_dict().items())


@pytest.mark.parametrize(
    ("fields", "calls"),
    [
        ({"mode": "single"}, [(0, 1)] * 3),
        ({"mode": "batch"}, [(0, 3)]),
        ({"mode": "batch", "batch_size": 2}, [(0, 2), (0, 1)]),
        ({"mode": "sequence"}, [(0, 1), (1, 1), (2, 1)]),
    ],
)
def test_each_mode_edits_its_own_copies(editable, fields, calls):
    seen = []
    idle = Editor(
        "idle", lambda revision, facts, *_: seen.append((len(revision.patches), len(facts))) or Patch()
    )
    shared = [question(country, "Rome", "source") for country in ("Italy", "Spain", "Japan", "Egypt")]
    report = editable.evaluate(
        [*EDITS, TRUE], idle, questions=shared, metrics=["ES", "src_acc", "fluency"], **fields
    )
    assert (seen, report.trial.edits, report.score("src_acc").n) == (calls, len(calls), 4)
    assert all(score.value == pytest.approx(score.before.value) for score in report.scores)


def test_a_groups_facts_are_made_together_and_any_wording_may_answer_its_question(editable):
    asked = question("Peru", "Oslo", "portability") | {"paraphrases": [SPAIN["prompt"]]}
    facts = [EDITS[1] | {"group": "g"}, TRUE, EDITS[0] | {"group": "g", "questions": [asked]}]
    report = editable.evaluate(facts, "memit", options=EASY_OPTIONS, mode="single", metrics=["portability"])
    score = report.score("portability")
    assert (report.trial.edits, score.before.value, score.value, score.n) == (2, 0, 1, 1)
    with pytest.raises(Refusal, match="two targets"):
        editable.evaluate([facts[0], facts[0] | {"target": "Lima"}], "memit", mode="single")


def test_distracted_neighbours_and_the_subjects_other_facts_have_scores_of_their_own(editable):
    # The second fact of the batch stands for the damage: whatever asks about Spain changes.
    tests = {
        "neighbors": ["The capital of Germany is"],
        "previous": "Berlin",
        "distracted_neighbors": [SPAIN["prompt"]],
        "questions": [question("Spain", "Madrid", "same_subject"), question("Italy", "Rome", "translation")],
    }
    names = ["locality", "distracted_locality", "subject_locality", "subject_acc", "translation_acc"]
    report = editable.evaluate([FRANCE | tests, SPAIN], "memit", options=EASY_OPTIONS, metrics=names)
    assert values(report) == dict(zip(names, [1, 0, 0, 0, 1], strict=True))
    assert report.score("subject_acc").before.value == 1

    long = {"kind": "portability", "prompt": " of" * 300, "answers": ["Lima"]}
    tests["distracted_neighbors"] = ["The capital of Italy is"]
    tests["questions"] += [
        question("Italy", "Lima", "portability"),
        question("Italy", "Rome", "portability"),
        long,
    ]
    names = ["NS", "distracted_NS", "subject_EOS", "portability_EOS"]
    assert values(editable.evaluate([FRANCE | tests], metrics=names)) == dict(
        zip(names, [1, 0, 1, 0], strict=True)
    )


def test_an_editor_of_the_users_own_is_scored_and_a_rejected_edit_counts_as_not_made(editable):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/own_editor.py"))
    editor = Editor("nudge", example["nudge"], options=example["NudgeOptions"])
    how = {"options": {"strength": 2}, "metrics": ["ES"]}
    assert values(editable.evaluate(EDITS[:1], editor, **how)) == {"ES": 1}
    gated = editable.evaluate(EDITS[:1], editor, checks={"perplexity": 1e-9}, **how)
    assert (values(gated), gated.facts[0].edit, gated.trial.rejected) == ({"ES": 0}, "rejected", 1)


def test_a_fact_that_is_too_long_is_named(editable):
    with pytest.raises(Refusal, match="Fact 1 has"):
        editable.evaluate([TRUE, TRUE | {"paraphrases": [" of" * 300]}])
