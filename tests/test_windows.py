"""The Windows build and exports for Windows, under Wine. `.ci/test-windows` runs these."""

import json
import os
import subprocess

import numpy as np
import pytest
from support import MODEL_TOLERANCE, assert_close, normal, reference

PROGRAM = os.environ.get("WINDOWS_BIN", "")
pytestmark = pytest.mark.skipif(not PROGRAM, reason="WINDOWS_BIN names no Windows build")


@pytest.fixture
def wine(tmp_path):
    def run(*words):
        # The database and the cache go to their usual places in the user's profile.
        variables = {k: v for k, v in os.environ.items() if not k.startswith("TUNESMITH_")}
        command = ["wine", *map(str, words)]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_resnet18_is_tuned_and_right(wine, tmp_path):
    wine(PROGRAM, "zoo", "save", "resnet18", "model.onnx")
    assert json.loads(wine(PROGRAM, "tune", "model.onnx", "--trials", 60, "--json"))["trials"] == 60
    assert "(tuned)" in wine(PROGRAM, "show", "model.onnx", "--stage", "schedule")
    np.savez(tmp_path / "in.npz", **(inputs := normal(input=(1, 3, 224, 224))))
    for _ in ("compiled", "from the cache"):
        wine(PROGRAM, "run", "model.onnx", "--inputs", "in.npz", "--outputs", "out.npz")
        with np.load(tmp_path / "out.npz") as outputs:
            assert_close(dict(outputs), reference(tmp_path / "model.onnx", inputs), MODEL_TOLERANCE)


@pytest.mark.parametrize("target", ["avx2", "c"])
@pytest.mark.parametrize("library", [["model.lib"], ["libmodel.a", "-static"]])
def test_an_exported_library_is_right(wine, tunesmith, tmp_path, target, library):
    compiler, inputs = "x86_64-w64-mingw32-gcc", normal(input=(1, 4, 84, 84))
    tunesmith.call("zoo", "save", "dqn", "model.onnx")
    tunesmith.call("export", "model.onnx", "--target", target, "--cc", compiler, "--out", ".")
    sources = ["example.c", *library, "-static", "-lpthread", "-o", "example.exe"]
    subprocess.run([compiler, *sources], cwd=tmp_path, check=True)
    inputs["input"].tofile(tmp_path / "in.bin")
    wine("example.exe", 2, 3, "in.bin", "out.bin")
    expected = reference(tmp_path / "model.onnx", inputs)
    actual = np.fromfile(tmp_path / "out.bin", np.float32).reshape(expected["output"].shape)
    assert_close({"output": actual}, expected, MODEL_TOLERANCE)
