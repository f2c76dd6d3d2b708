"""The examples in `docs/python.md` run, in order."""

import re
from pathlib import Path

import pytest
from samples import dense

PAGE = (Path(__file__).parents[2] / "docs" / "python.md").read_text()


@pytest.mark.parametrize("with_torch", [False, True], ids=["numpy", "torch"])
def test_examples(tmp_path, monkeypatch, with_torch):
    if with_torch:
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(dense("batch"))
    blocks = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    blocks = [block for block in blocks if ("import torch" in block) == with_torch]
    assert blocks
    exec("\n".join(blocks), {"__name__": "manual"})
