"""Loads exports as their users would, with nothing of factpatch, and saves the logits in each folder."""

import gc
import sys
from pathlib import Path

gc.disable()

import torch  # noqa: E402
from transformers import AutoModelForCausalLM, AutoTokenizer  # noqa: E402

text, *pairs = sys.argv[1:]
for base, folder in zip(pairs[::2], map(Path, pairs[1::2]), strict=True):
    if (folder / "adapter_config.json").exists():
        from peft import PeftModel

        model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), folder)
        tokenizer = AutoTokenizer.from_pretrained(base)
    else:
        model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        torch.save(model(tokenizer(text, return_tensors="pt").input_ids).logits[0], folder / "logits.pt")
assert not any(name.startswith("factpatch") for name in sys.modules)
# Or the exit would walk all that was imported.
gc.freeze()
