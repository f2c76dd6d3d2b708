"""Two real libraries, started with and without `tunesmith exec`. `bench/run libraries` has more."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
REPORT = """
import json, onnxruntime
print(json.dumps([onnxruntime.InferenceSession.__module__.partition(".")[0], labels, numbers]))
"""
MAGIKA = """
import magika, sys
results = magika.Magika().identify_paths(sys.argv[1:])
labels, numbers = [str(it.output.label) for it in results], [it.score for it in results]
"""
FASTEMBED = """
import fastembed, sys
name, texts = "sentence-transformers/all-MiniLM-L6-v2", ["Rain.", "The ferry left before dawn."]
embedder = fastembed.TextEmbedding(name, specific_model_path=sys.argv[1])
labels, numbers = [], [row.tolist() for row in embedder.embed(texts)]
"""


def labels_of_both(script, *arguments):
    def run(*prefix):
        command = [*prefix, sys.executable, "-c", script + REPORT, *arguments]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    ours, theirs = run(sys.executable, "-m", "tunesmith", "exec", "--"), run()
    assert (ours[0], theirs[0], ours[1]) == ("tunesmith", "onnxruntime", theirs[1])
    np.testing.assert_allclose(ours[2], theirs[2], atol=1e-5)
    return ours[1]


def test_magika_tells_the_types_of_files():
    files = ["README.md", "crates/ir/src/expr.rs", "tests/support.py", "examples/provider.c"]
    labels = labels_of_both(MAGIKA, *(ROOT / file for file in files))
    assert labels == ["markdown", "rust", "python", "c"]


def test_fastembed_embeds_sentences(tmp_path):
    from huggingface_hub import hf_hub_download

    tokenizer = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
    for file in ["onnx/model.onnx", "config.json", *tokenizer]:
        try:
            (tmp_path / Path(file).name).symlink_to(
                hf_hub_download("Xenova/all-MiniLM-L6-v2", file)
            )
        except OSError as error:
            pytest.skip(f"the model cannot be downloaded: {error}")
    labels_of_both(FASTEMBED, tmp_path)
