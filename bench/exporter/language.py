"""SmolLM2 with 4-bit weights: for ONNX by onnxruntime-genai, and the same weights for llama.cpp."""

import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import numpy_helper

from .files import Arrays
from .hub import huggingface_hub, transformers
from .text import PARAGRAPH

gguf = import_module("gguf")

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TOKENS, STEPS = 200, 64


def smollm2(path: Path) -> Arrays:
    """Returns a prompt's inputs, the tokens that follow it, and the original model's logits."""
    folder = huggingface_hub.snapshot_download(SMOLLM2, allow_patterns=["*.json", "*.safetensors"])
    with TemporaryDirectory() as built:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4"]
        options = ["-e", "cpu", "-i", folder, "-o", built, "-c", built]
        subprocess.run([*builder, *options, "--extra_options", f"filename={path.name}"], check=True)
        for file in Path(built).glob(f"{path.name}*"):
            shutil.move(file, path.with_name(file.name))
    original = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    config = original.config
    write_gguf(path, config)

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(" ".join([PARAGRAPH] * 2), return_tensors="pt").input_ids
    ids = ids[:, : PROMPT_TOKENS + STEPS]
    with torch.no_grad():
        logits = original(ids).logits[0, PROMPT_TOKENS - 1 :]
    empty = np.zeros((1, config.num_key_value_heads, 0, config.head_dim), np.float32)
    cache = onnx.load(path, load_external_data=False).graph.input[2:]
    np.save(path.with_suffix(".logits.npy"), logits.numpy())
    return {
        "input_ids": ids[:, :PROMPT_TOKENS].numpy(),
        "attention_mask": np.ones((1, PROMPT_TOKENS), np.int64),
        **{past.name: empty for past in cache},
        "following": ids[0, PROMPT_TOKENS:].numpy(),
    }


def write_gguf(model: Path, config: Any) -> None:
    weights = {it.name: numpy_helper.to_array(it) for it in onnx.load(model).graph.initializer}
    writer = gguf.GGUFWriter(model.with_suffix(".gguf"), "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")

    def blocks(name: str) -> NDArray[np.uint8]:
        return as_q4_0(weights[f"{name}.MatMul.weight_Q4"], weights[f"{name}.MatMul.weight_scales"])

    def add_matrix(name: str, rows: NDArray[np.uint8]) -> None:
        writer.add_tensor(f"{name}.weight", rows, raw_dtype=gguf.GGMLQuantizationType.Q4_0)

    add_matrix("token_embd", blocks("lm_head"))
    last = f"model.layers.{config.num_hidden_layers}.final_norm_layernorm.weight"
    writer.add_tensor("output_norm.weight", weights[last])
    for n in range(config.num_hidden_layers):
        source, block = f"model.layers.{n}", f"blk.{n}"
        for ours, theirs in (("input", "attn"), ("post_attention", "ffn")):
            norm = weights[f"{source}.{ours}_layernorm.weight"]
            writer.add_tensor(f"{block}.{theirs}_norm.weight", norm)
        heads = [config.num_attention_heads, config.num_key_value_heads]
        q, k, v = np.split(blocks(f"{source}.attn.qkv_proj"), np.cumsum(heads) * config.head_dim)
        add_matrix(f"{block}.attn_q", with_pairs_adjacent(q, config.head_dim))
        add_matrix(f"{block}.attn_k", with_pairs_adjacent(k, config.head_dim))
        add_matrix(f"{block}.attn_v", v)
        add_matrix(f"{block}.attn_output", blocks(f"{source}.attn.o_proj"))
        for part in ("gate", "up", "down"):
            add_matrix(f"{block}.ffn_{part}", blocks(f"{source}.mlp.{part}_proj"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def as_q4_0(packed: NDArray[np.uint8], scales: NDArray[np.float32]) -> NDArray[np.uint8]:
    """A byte of ONNX's holds neighbours. One of Q4_0's holds elements that are 16 apart."""
    elements = np.stack([packed & 15, packed >> 4], -1).reshape(*scales.shape, 32)
    halves = scales.astype(np.float16)[..., None].view(np.uint8)
    blocks = np.concatenate([halves, elements[..., :16] | elements[..., 16:] << 4], -1)
    return blocks.reshape(len(blocks), -1)


def with_pairs_adjacent(rows: NDArray[np.uint8], head_size: int) -> NDArray[np.uint8]:
    """llama.cpp rotates neighbours, where the original pairs the two halves of a head."""
    return rows.reshape(-1, 2, head_size // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
