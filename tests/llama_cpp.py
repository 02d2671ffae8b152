"""A tiny Llama as a GGUF file, as llama.cpp's converter would write it, and llama.cpp's own programs."""

import json
import subprocess
from contextlib import contextmanager, suppress

import gguf
import httpx

from tests.service.servers import free_port, process, program, until
from tests.tiny import SPECIALS

_PACKAGE = "conda-forge: llama.cpp"


def converted(model, tokenizer, path):
    """In 16 bits."""
    config, rules = model.config, json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    tokens = sorted(rules["vocab"], key=rules["vocab"].get)
    kinds = [gguf.TokenType.CONTROL if each in SPECIALS else gguf.TokenType.NORMAL for each in tokens]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges([" ".join(pair) for pair in rules["merges"]])
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(config.eos_token_id)
    writer.add_add_bos_token(True)
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, value in model.state_dict().items():
        if "q_proj" in name or "k_proj" in name:
            value = (
                value.reshape(-1, 2, config.head_dim // 2, value.shape[1]).swapaxes(1, 2).reshape(value.shape)
            )
        writer.add_tensor(
            names.get_name(name, [".weight"]), (value.half() if value.dim() > 1 else value).numpy()
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def quantised(source, path, kind="Q4_K_M"):
    subprocess.run(
        [program("llama-quantize", _PACKAGE), source, path, kind, "1"], check=True, capture_output=True
    )
    return path


@contextmanager
def llama_server(*flags, port=None, threads=1):
    """Yields its address, once it has loaded the model."""
    url = f"http://127.0.0.1:{(port := port or free_port())}"
    own = ["--offline", "--host", "127.0.0.1", "--port", port, "--threads", threads, "--log-disable"]
    with process([program("llama-server", _PACKAGE), *map(str, [*flags, *own])]) as child:

        def is_ready():
            assert child.poll() is None, "llama-server exited"
            with suppress(httpx.TransportError):
                return httpx.get(f"{url}/health", trust_env=False).is_success

        until(is_ready)
        yield url
