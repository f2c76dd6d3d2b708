"""The examples in `docs/python.md` and `docs/tutorial.md` run, in order."""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from samples import dense, parse

DOCS = Path(__file__).parents[2] / "docs"


def code_blocks(page: str) -> list[tuple[str, str]]:
    """Each block's language and text."""
    return re.findall(r"```(\w*)\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("with_torch", [False, True], ids=["numpy", "torch"])
def test_examples(tmp_path, monkeypatch, with_torch):
    if with_torch:
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(dense("batch"))
    blocks = [text for language, text in code_blocks("python.md") if language == "python"]
    blocks = [block for block in blocks if ("import torch" in block) == with_torch]
    assert blocks
    exec("\n".join(blocks), {"__name__": "manual"})


def small_encoder() -> bytes:
    """Stands in for MiniLM, with the same inputs and named dimensions."""
    tokens, random = "int64[batch_size, sequence_length]", np.random.default_rng(0)
    return parse(
        f"""encoder ({tokens} input_ids, {tokens} attention_mask, {tokens} token_type_ids)
            => (float[batch_size, sequence_length, 32] last_hidden_state) {{
            embedded = Gather(table, input_ids)
            last_hidden_state = MatMul(embedded, w)
        }}""",
        table=random.standard_normal((256, 32), np.float32),
        w=random.standard_normal((32, 32), np.float32),
    )


class ByteTokenizer:
    """Stands in for `tokenizers.Tokenizer`, with a token for each byte."""

    @classmethod
    def from_file(cls, _path):
        return cls()

    def compile(self):
        return self

    def encode(self, sentence, padding):
        ids = list(sentence.encode())
        pads = [0] * (-len(ids) % padding.pad_to_multiple_of)
        return SimpleNamespace(
            ids=ids + pads, attention_mask=[1] * len(ids) + pads, type_ids=[0] * len(ids + pads)
        )


def test_tutorial(tmp_path, monkeypatch, capsys):
    """Runs the page's Python and `tunesmith` commands, but not its installs and downloads."""
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(small_encoder())
    tokenizers = SimpleNamespace(Tokenizer=ByteTokenizer, Padding=SimpleNamespace)
    monkeypatch.setitem(sys.modules, "tokenizers", tokenizers)
    names, printed = {"__name__": "tutorial"}, ""
    for language, text in code_blocks("tutorial.md"):
        if language == "python":
            exec(text, names)
        for command in re.findall(r"^tunesmith .*", text, re.MULTILINE):
            words = shlex.split(re.sub(r"--budget \w+", "--trials 16", command))
            done = subprocess.run([sys.executable, "-m", *words], capture_output=True, text=True)
            assert done.returncode == 0, f"{command}\n{done.stderr}"
            printed = done.stdout
    assert re.search(r"\stuned\s", printed), "the last profile uses no record"
    assert len(re.findall(r"^ ?-?\d\.\d\d  \w", capsys.readouterr().out, re.MULTILINE)) == 3
