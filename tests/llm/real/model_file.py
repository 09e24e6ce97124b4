"""Downloads SmolLM2 and writes it as GGUF, since conda-forge's llama.cpp has no converter."""

import json
import os
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
QUANTIZATION = gguf.GGMLQuantizationType.Q8_0
SETTINGS = {
    "add_block_count": "num_hidden_layers",
    "add_context_length": "max_position_embeddings",
    "add_embedding_length": "hidden_size",
    "add_feed_forward_length": "intermediate_size",
    "add_head_count": "num_attention_heads",
    "add_head_count_kv": "num_key_value_heads",
    "add_layer_norm_rms_eps": "rms_norm_eps",
    "add_rope_freq_base": "rope_theta",
    "add_bos_token_id": "bos_token_id",
    "add_eos_token_id": "eos_token_id",
}


def model_file():
    """The GGUF file in the user's cache folder, which is made on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gepa-stoppers"
    target = cache / f"{Path(MODEL).name}-{QUANTIZATION.name}.gguf"
    if not target.exists():
        wanted = ["config.json", "tokenizer.json", "model.safetensors"]
        cache.mkdir(parents=True, exist_ok=True)
        unfinished = target.with_suffix(f".{os.getpid()}.part")
        _convert(Path(snapshot_download(MODEL, allow_patterns=wanted)), unfinished)
        unfinished.replace(target)
    return target


def _convert(source, target):
    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, arch="llama")
    for method, key in SETTINGS.items():
        getattr(writer, method)(config[key])
    _add_vocabulary(writer, json.loads((source / "tokenizer.json").read_bytes()))
    _add_weights(writer, source / "model.safetensors", config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_vocabulary(writer, tokenizer):
    tokens = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(tokens)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens[number] for number in range(len(tokens))])
    writer.add_token_types(kinds)
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_add_bos_token(False)


def _add_weights(writer, path, config):
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for original, weights in _tensors(path):
        name = names.get_name(original, try_suffixes=[".weight"])
        if weights.ndim == 1:
            writer.add_tensor(name, weights)
            continue
        rows = np.arange(len(weights))
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            # transformers rotates row i of a head with row i + half, and llama.cpp with row i + 1.
            first_halves, second_halves = np.hsplit(rows.reshape(-1, head_size), 2)
            rows = np.dstack([first_halves, second_halves]).ravel()
        writer.add_tensor(name, gguf.quantize(weights[rows], QUANTIZATION), raw_dtype=QUANTIZATION)


def _tensors(path):
    with gguf.utility.SafetensorsLocal(path) as tensors:
        for name, tensor in tensors.items():
            stored = gguf.GGMLQuantizationType[tensor.dtype]
            yield name, gguf.dequantize(tensor.mmap_bytes(), stored).reshape(tensor.shape)
