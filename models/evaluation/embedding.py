"""How alike two texts are in meaning, by a sentence encoder."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from factpatch.models.progress import Progress
from factpatch.models.specs.base import Refusal

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# What the default model was trained with.
_MOST_TOKENS = 256
_BATCH = 16


@torch.no_grad()
def similarities(source: str, pairs: Sequence[tuple[str, str]], progress: Progress) -> list[float]:
    """The cosine of each pair's mean-pooled token vectors. The encoder is small, and runs on the CPU."""
    progress("loading the sentence encoder", 0, 1)
    try:
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        with torch.device("cpu"):
            model = AutoModel.from_pretrained(source, trust_remote_code=False, use_safetensors=True).eval()
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise Refusal(
            "no-encoder", f"The sentence encoder {source!r} could not be loaded: {cause}"
        ) from error
    texts = sorted({text for pair in pairs for text in pair}, key=lambda text: (len(text), text))
    vectors: dict[str, Tensor] = {}
    for start in range(0, len(texts), _BATCH):
        progress("comparing meanings", start, len(texts))
        batch = texts[start : start + _BATCH]
        inputs = tokenizer(batch, padding=True, truncation=True, max_length=_MOST_TOKENS, return_tensors="pt")
        inputs = inputs.to(model.device)
        summed = (model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)
        vectors.update(zip(batch, torch.nn.functional.normalize(summed.float()), strict=True))
    return [min(1.0, float(vectors[first] @ vectors[second])) for first, second in pairs]
