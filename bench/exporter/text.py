"""A sentence encoder and a language model, on a paragraph of English."""

import shutil
from pathlib import Path

import torch

from .files import Adapted, Arrays, arrays, export
from .hub import huggingface_hub, transformers

MINILM = "Xenova/all-MiniLM-L6-v2"
DISTILGPT2 = "distilbert/distilgpt2"
TOKENS = 128
PROMPT_TOKENS = 16
PARAGRAPH = (
    "The ferry left the harbour shortly before dawn, carrying the mail, two crates of oranges and "
    "a piano tuner who had never been to the island. He stood at the rail and watched the lights "
    "of the town sink behind the breakwater. The captain told him that the crossing took three "
    "hours in good weather, and that nobody could remember when the weather had last been good. "
    "By the time they landed, the rain had stopped and half the village was waiting on the quay. "
    "The piano stood in the school, under a sheet, where it had been since the old teacher "
    "retired. He lifted the lid, played a single chord, and asked whether there was somewhere he "
    "could stay for the rest of the week. The children carried his bags up the hill."
)


def tokenize(model: str, length: int) -> dict[str, torch.Tensor]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    return dict(tokenizer(PARAGRAPH, max_length=length, truncation=True, return_tensors="pt"))


def minilm(path: Path, file: str = "model.onnx") -> Arrays:
    shutil.copyfile(huggingface_hub.hf_hub_download(MINILM, f"onnx/{file}"), path)
    inputs = tokenize(MINILM, TOKENS)
    return arrays(inputs | {"token_type_ids": torch.zeros_like(inputs["input_ids"])})


def distilgpt2(path: Path) -> Arrays:
    gpt = transformers.GPT2LMHeadModel.from_pretrained(DISTILGPT2)
    model = Adapted(gpt, lambda model, ids: model(ids, use_cache=False).logits)
    return export(model, {"input_ids": tokenize(DISTILGPT2, TOKENS)["input_ids"]}, ["logits"], path)


def distilgpt2_with_cache(path: Path) -> Arrays:
    """Exports one graph for both the prompt and each later token, and returns a prompt's inputs."""
    gpt = transformers.GPT2LMHeadModel.from_pretrained(DISTILGPT2)
    prompt = tokenize(DISTILGPT2, PROMPT_TOKENS)["input_ids"]
    # The exporter would take a size of 0 or 1 for a constant.
    example = step_inputs(gpt, prompt.repeat(2, 1), past=5)
    batch, sequence, past, total = map(
        torch.export.Dim, ["batch_size", "sequence_length", "past_length", "total_length"]
    )
    shapes = [{0: batch, 1: length} for length in (sequence, total, sequence)]
    shapes += [{0: batch, 2: past} for _ in cache_names(gpt, "")]
    outputs = ["logits", *cache_names(gpt, "present")]
    export(Adapted(gpt, step), example, outputs, path, dynamic_shapes=(tuple(shapes),))
    return arrays(step_inputs(gpt, prompt, past=0))


def cache_names(gpt: torch.nn.Module, prefix: str) -> list[str]:
    return [f"{prefix}.{n}.{part}" for n in range(gpt.config.n_layer) for part in ("key", "value")]


def step_inputs(gpt: torch.nn.Module, ids: torch.Tensor, past: int) -> dict[str, torch.Tensor]:
    (batch, length), heads = ids.shape, gpt.config.n_head
    shape = (batch, heads, past, gpt.config.n_embd // heads)
    return {
        "input_ids": ids,
        "attention_mask": torch.ones(batch, past + length, dtype=torch.int64),
        "position_ids": torch.arange(past, past + length).repeat(batch, 1),
        **{name: torch.zeros(shape) for name in cache_names(gpt, "past_key_values")},
    }


def step(
    gpt: torch.nn.Module,
    ids: torch.Tensor,
    mask: torch.Tensor,
    positions: torch.Tensor,
    *past: torch.Tensor,
) -> tuple[torch.Tensor, ...]:
    cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
    logits = gpt(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
    return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))
