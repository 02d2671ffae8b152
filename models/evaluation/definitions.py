"""What each score means, and what data it needs."""

from typing import NamedTuple

from factpatch.models.specs.evaluations import Metric, Unit


class Definition(NamedTuple):
    text: str
    needs: str
    unit: Unit = "share"


def _reworded(definition: Definition) -> Definition:
    text = f"{definition.text.removesuffix('.')}; asked by paraphrase."
    return Definition(text, f"{definition.needs} with paraphrases", definition.unit)


def _mentioned(asked: str, needs: str) -> Definition:
    return Definition(f"The first 32 greedy tokens hold the right answer or an alias, for {asked}.", needs)


def _unchanged(asked: str, needs: str) -> Definition:
    text = f"The share of {asked} whose first two greedy tokens are the same as before the edit."
    return Definition(text, f"a `method`, and facts with {needs}")


def _not_overfit(asked: str, needs: str) -> Definition:
    text = f"EVOKE's editing overfit score: the share of {asked} whose answer is likelier than the target."
    return Definition(text, f"facts with {needs} whose answer is not the target")


def _rouge(name: str) -> Definition:
    return Definition(f"ROUGE-{name} F1 of the greedy answer and the target, on unstemmed words.", "passages")


_GENERATES = Definition(
    "The greedy answer opens with the target as whole words. A passage must reach the ROUGE-L of "
    "`checks.rouge_l` and keep every name and number.",
    "facts",
)
_TOKENS = Definition(
    "The share of the target's tokens that are the likeliest under teacher forcing.", "facts"
)
_BLEU = Definition(
    "Sentence BLEU-4 of the greedy answer against the target, with sacreBLEU's defaults, from 0 to 1.",
    "passages",
)
_SIMILARITY = Definition(
    "The cosine of the greedy answer's and the target's embeddings by {encoder}.", "passages", "cosine"
)
_JUDGED = "An answer is right if {judge}."

DEFINITIONS: dict[Metric, Definition] = {
    "generates": _GENERATES,
    "paraphrase_generates": _reworded(_GENERATES),
    "ES": Definition(
        "Efficacy: after the prompt, the target is likelier than `previous`, by mean token log-probability.",
        "facts with `previous`",
    ),
    "PS": Definition(
        "Paraphrase score: the share of paraphrases after which the target is likelier than `previous`.",
        "facts with `previous` and paraphrases",
    ),
    "NS": Definition(
        "Neighbourhood score: the share of neighbours after which `previous` is likelier than the target.",
        "facts with `previous`, and neighbours that share that answer",
    ),
    "distracted_NS": Definition(
        "The neighbourhood score on neighbours that open with the new fact (EVOKE's prefix distraction).",
        "facts with `previous` and `distracted_neighbors`",
    ),
    "token_accuracy": _TOKENS,
    "paraphrase_token_accuracy": _reworded(_TOKENS),
    "locality": _unchanged("neighbours", "neighbours"),
    "distracted_locality": _unchanged("neighbours that open with the new fact", "`distracted_neighbors`"),
    "subject_locality": _unchanged("other questions about the subject", "`same_subject` questions"),
    "subject_acc": _mentioned("other questions about the subject", "`same_subject` questions"),
    "subject_EOS": _not_overfit("other questions about the subject", "`same_subject` questions"),
    "portability": _mentioned("questions that follow from the new fact", "`portability` questions"),
    "portability_EOS": _not_overfit("questions that follow from the new fact", "`portability` questions"),
    "translation_acc": _mentioned("the fact in other languages", "`translation` questions"),
    "ori_acc": _mentioned("the prompt (KEBench's Ori-Acc)", "facts"),
    "para_acc": _mentioned("paraphrases (KEBench's Para-Acc)", "facts with paraphrases"),
    "src_acc": _mentioned("other facts about the old answer (KEBench's Src-Acc)", "`source` questions"),
    "tgt_acc": _mentioned("other facts about the new answer (KEBench's Tgt-Acc)", "`target` questions"),
    "bleu": _BLEU,
    "rouge_1": _rouge("1"),
    "rouge_2": _rouge("2"),
    "rouge_l": _rouge("L"),
    "similarity": _SIMILARITY,
    "paraphrase_bleu": _reworded(_BLEU),
    "paraphrase_rouge_1": _reworded(_rouge("1")),
    "paraphrase_rouge_2": _reworded(_rouge("2")),
    "paraphrase_rouge_l": _reworded(_rouge("L")),
    "paraphrase_similarity": _reworded(_SIMILARITY),
    "factscore": Definition(
        f"The share of sub-questions that are answered rightly in 64 greedy tokens. {_JUDGED}",
        "sub-questions",
    ),
    "loc_factscore": Definition(
        f"The share of unrelated questions that are answered rightly in 32 greedy tokens. {_JUDGED}",
        "`unrelated` questions",
    ),
    "multiple_choice": Definition(
        "The right choice's letter is the likeliest after `Answer:`, zero-shot, in MMLU's format.",
        "multiple-choice questions",
    ),
    "fluency": Definition(
        "One third of the bigram and two thirds of the trigram entropy of the words in up to 100 tokens that "
        "are sampled after the prompt, from the top 5.",
        "facts",
        "bits",
    ),
    "perplexity": Definition(
        "The exponential of the mean token loss on {corpus}, in windows of 256 tokens.",
        "a corpus of at least two tokens",
        "perplexity",
    ),
}
