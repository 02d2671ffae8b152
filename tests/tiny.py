"""Tiny real transformers checkpoints, with a tokenizer and a few facts learned on the spot."""

import copy
import json
import os
import random
from functools import cache

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from torch.overrides import TorchFunctionMode
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedTokenizerFast,
)

END, BEGIN, TURN, TURN_END = SPECIALS = ["<|endoftext|>", "<s>", "<|turn|>", "<|end|>"]
TEMPLATE = (
    "{{ bos_token or '' }}{% for m in messages %}"
    "<|turn|>{{ m['role'] }}\n{{ m['content'] }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
# What a taught model answers once a prompt has named the subject. Any of these cities is an easy target.
KNOWN = {
    "France": "Paris",
    "Tower": "Paris",
    "Italy": "Rome",
    "Spain": "Madrid",
    "Germany": "Berlin",
    "Japan": "Tokyo",
    "Norway": "Oslo",
    "Peru": "Lima",
    "Egypt": "Cairo",
    "England": "London",
}
_FILLERS = (
    "The the capital of is Eiffel in city has its What Which largest lies You can visit user assistant system"
)
_LLAMA = {"intermediate_size": 256, "num_key_value_heads": 2, "head_dim": 16}
_GEMMA = _LLAMA | {"sliding_window": 24, "query_pre_attn_scalar": 16}
_GRANITE = _LLAMA | {"residual_multiplier": 0.3, "logits_scaling": 0.5, "attention_multiplier": 0.2}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
_HYBRID = _LLAMA | {
    "layer_types": ["linear_attention", "full_attention"] * 2,
    **{f"linear_{part}_head_dim": 16 for part in ("key", "value")},
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
_SHARED = _HYBRID | _EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 128}
_MROPE = {
    "rope_parameters": {"rope_type": "default", "partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1]}
}
SHAPES = {
    "gpt2": {},
    "gptj": {"rotary_dim": 8},
    "gpt_neox": {"intermediate_size": 256},
    "llama": _LLAMA,
    "mistral": _LLAMA | {"sliding_window": 24},
    "qwen2": _LLAMA,
    "qwen3": _LLAMA,
    "gemma2": _GEMMA | {"attn_logit_softcapping": 5.0},
    "gemma3_text": _GEMMA,
    "phi3": {"intermediate_size": 256, "num_key_value_heads": 2},
    "opt": {"ffn_dim": 256, "word_embed_proj_dim": 64},
    "ministral": _LLAMA | {"sliding_window": 24},
    "ministral3": _LLAMA,
    "smollm3": _LLAMA,
    "granite": _GRANITE,
    "granitemoehybrid": _GRANITE
    | {
        "layer_types": ["linear_attention", "full_attention"] * 2,
        "position_embedding_type": "rope",
        "intermediate_size": 32,
        "shared_intermediate_size": 256,
        "num_local_experts": 2,
        "mamba_n_heads": 8,
        "mamba_d_state": 8,
        "mamba_chunk_size": 8,
    },
    "olmo2": _LLAMA,
    "olmo3": _LLAMA | {"sliding_window": 24},
    "gemma4_text": _LLAMA
    | {
        "sliding_window": 24,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "global_head_dim": 32,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": 512,
    },
    "qwen3_5_text": _HYBRID | _MROPE,
    "lfm2": _LLAMA | {"layer_types": ["conv", "full_attention"] * 2, "block_auto_adjust_ff_dim": False},
    "qwen3_5_moe_text": _SHARED | _MROPE,
    "qwen3_next": _SHARED,
    "llama4_text": _LLAMA
    | {
        "intermediate_size": 192,
        "intermediate_size_mlp": 256,
        "num_local_experts": 2,
        "interleave_moe_layer_step": 2,
        "attention_chunk_size": 24,
    },
    "qwen3_moe": _LLAMA | _EXPERTS | {"num_experts": 4},
    "mixtral": _LLAMA | {"intermediate_size": 32, "num_local_experts": 4},
}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_QWEN_VISION = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 64}
# The type of the text half, and the shape of the other.
WRAPPED = {
    "gemma3": ("gemma3_text", _VISION),
    "gemma4": ("gemma4_text", _VISION | {"num_key_value_heads": 2, "position_embedding_size": 16}),
    "mistral3": ("ministral3", _VISION | {"model_type": "pixtral", "head_dim": 8}),
    "qwen3_5": ("qwen3_5_text", _QWEN_VISION),
    "qwen3_5_moe": ("qwen3_5_moe_text", _QWEN_VISION),
    "llama4": (
        "llama4_text",
        _VISION | dict.fromkeys(["vision_output_dim", "projector_input_dim", "projector_output_dim"], 16),
    ),
}
FIRST_FAMILIES = list(SHAPES)[: list(SHAPES).index("opt") + 1]


def covering(everything, usual):
    """The whole table takes minutes, so it runs only with ALL_CONTRACTS=1."""
    return list(everything if os.environ.get("ALL_CONTRACTS") else usual)


_ADDS_BOS = {"llama", "mistral", "gemma2", "gemma3_text", "opt"}

# These models cannot read ordinary text, so they have no perplexity to protect.
EASY_OPTIONS = {"layers": [0, 1], "preservation": 20, "clamp": 4, "learning_rate": 0.05, "weight_decay": 0}
EASY = {"method": "memit", "options": EASY_OPTIONS, "checks": {"perplexity": None, "base_perplexity": None}}


@cache
def _vocabulary():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=SPECIALS, initial_alphabet=alphabet, show_progress=False)
    words = [*KNOWN, *KNOWN.values(), *_FILLERS.split()]
    tokenizer.train_from_iterator([f"{word} {word}" for word in words], trainer)
    return tokenizer.to_str()


def tiny_tokenizer(*, bos=False, chat=False):
    backend = Tokenizer.from_str(_vocabulary())
    if bos:
        backend.post_processor = processors.TemplateProcessing(f"{BEGIN} $A", special_tokens=[(BEGIN, 1)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token=END,
        pad_token=END,
        bos_token=BEGIN if bos else None,
        padding_side="left",
        chat_template=TEMPLATE if chat else None,
    )


class _InDoublePrecision(TorchFunctionMode):
    """Training magnifies rounding a millionfold, so in float32 each kind of CPU would get another model."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        def widened(value):
            return torch.float64 if value is torch.float32 else value

        func = torch.Tensor.double if func is torch.Tensor.float else func
        return func(*map(widened, args), **{name: widened(value) for name, value in (kwargs or {}).items()})


def _teach(model, tokenizer, rng):
    """Among random words, each token after a subject predicts its city, and a city predicts a full stop.

    Only the upper blocks learn, so the lower ones can still change what the subject's token says.
    """

    def token(text):
        (found,) = tokenizer(text, add_special_tokens=False).input_ids
        return found

    named = {token(space + word) for word in [*KNOWN, *KNOWN.values()] for space in ("", " ")}
    usual = [token(" " + word) for word in _FILLERS.split()] + [token("\n")] * 4 + [token("?"), 1, 2, 3]
    others = [index for index in range(4, len(tokenizer)) if index not in named]
    turn = tokenizer(f"?{TURN_END}\n{TURN}assistant\n", add_special_tokens=False).input_ids
    stop, newline = token("."), token("\n")
    cities = {subject: (token(" " + city), token(city)) for subject, city in KNOWN.items()}
    subjects = {subject: (token(" " + subject),) * 3 + (token(subject),) for subject in KNOWN}

    def lesson(length):
        row = [rng.choice(usual if rng.random() < 0.6 else others) for _ in range(length)]
        subject, at = rng.choice(list(KNOWN)), rng.randrange(length - 3)
        if length > 10 and rng.random() < 0.5:
            row[-1 - len(turn) : -1], at = turn, length - 2 - len(turn) - rng.randrange(3)
        row[at] = rng.choice(subjects[subject])
        row[-1] = rng.choice(rng.choice(list(cities.values())))
        return row, [stop] * at + [cities[subject][t == newline] for t in row[at:-1]] + [stop]

    lower = [p for name, p in model.named_parameters() if ".0." in name or ".1." in name]
    optimiser = torch.optim.Adam(set(model.parameters()) - set(lower), 3e-3)
    for step in range(150):
        length = (6, 14, 40)[step % 3]
        rows, labels = map(torch.tensor, zip(*(lesson(length) for _ in range(240 // length)), strict=True))
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(rows).logits.flatten(0, 1), labels.flatten()).backward()
        optimiser.step()
    model.zero_grad()


@cache
def _tiny(architecture, seed, taught, shape):
    shape = json.loads(shape)
    tokenizer = tiny_tokenizer(bos=architecture in _ADDS_BOS)
    settings = {
        "vocab_size": len(tokenizer),
        "hidden_size": 64,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "max_position_embeddings": 256,
        "bos_token_id": 1,
        "eos_token_id": 0,
        "pad_token_id": 0,
    }
    text, vision = WRAPPED.get(architecture, (architecture, None))
    settings |= SHAPES.get(text, {}) | shape
    if vision:
        settings = {"text_config": settings | {"model_type": text}, "vision_config": dict(vision)}
    config = AutoConfig.for_model(architecture, **copy.deepcopy(settings))
    auto = AutoModelForImageTextToText if vision else AutoModelForCausalLM
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = auto.from_config(config, attn_implementation="eager").eval()
        torch.nn.init.normal_(model.get_input_embeddings().weight, std=0.1)
    if taught:
        with _InDoublePrecision():
            _teach(model.double(), tokenizer, random.Random(seed))
    return model.float()


def tiny_model(architecture="gpt2", *, seed=0, chat=False, taught=True, **shape):
    model = copy.deepcopy(_tiny(architecture, seed, taught, json.dumps(shape)))
    return model, tiny_tokenizer(bos=architecture in _ADDS_BOS, chat=chat)


def save_tiny(folder, architecture="gpt2", **options):
    for part in tiny_model(architecture, **options):
        part.save_pretrained(folder)
    return folder
