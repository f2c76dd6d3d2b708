"""Continues a text with a language model from a Hugging Face folder. It needs `transformers`.

    python examples/generate.py FOLDER "The ferry left the harbour"

The folder is one that onnxruntime-genai's builder or Optimum wrote.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from transformers import PreTrainedTokenizerFast

import tunesmith

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("prompt")
parser.add_argument("--file", default="model.onnx", help="the model, within the folder")
parser.add_argument("--tokens", type=int, default=64, help="the most to add")
arguments = parser.parse_args()
folder: Path = arguments.folder

if (folder / "genai_config.json").exists():
    config = json.loads((folder / "genai_config.json").read_bytes())["model"]
    config |= config["decoder"]
else:
    config = json.loads((folder / "config.json").read_bytes())
tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
session = tunesmith.InferenceSession(folder / arguments.file)
inputs = {port.name: port for port in session.get_inputs()}
pasts = [name for name in inputs if name.startswith("past_key_values")]
outputs = ["logits", *(name.replace("past_key_values", "present") for name in pasts)]

# The cache starts empty. The builder leaves the size of a head open, and gives it in its config.
_, heads, _, head_size = inputs[pasts[0]].shape
shape = np.array([1, heads, 0, config.get("head_size", head_size)])
dtype = np.float16 if inputs[pasts[0]].type == "tensor(float16)" else np.float32
cache = [np.zeros(shape, dtype) for _ in pasts]

tokens, seen = tokenizer.encode(arguments.prompt), 0
for _ in range(arguments.tokens):
    feeds = {
        "input_ids": np.array([tokens[seen:]], np.int64),
        "attention_mask": np.ones((1, len(tokens)), np.int64),
        "position_ids": np.arange(seen, len(tokens))[None],
        "use_cache_branch": np.array([seen > 0]),
        **dict(zip(pasts, cache, strict=True)),
    }
    # Once the older cache has been dropped, a call appends to the newer one in place.
    logits, *cache = session.run(outputs, {name: feeds[name] for name in inputs})
    token, seen = int(logits[0, -1].argmax()), len(tokens)
    if token in np.atleast_1d(config["eos_token_id"]):
        break
    tokens.append(token)
print(tokenizer.decode(tokens))
