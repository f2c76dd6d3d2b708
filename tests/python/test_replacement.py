"""Running a program that imports ONNX Runtime: `replace_onnxruntime`, `exec`, and recording."""

import json
import os
import subprocess
import sys

import pytest
from samples import dense

CATCHER = """
import importlib.util, sys
import onnxruntime as ort
from onnxruntime.capi._pybind_state import get_available_providers
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, InvalidProtobuf, NoSuchFile

def raises(kind, call, *arguments):
    try:
        call(*arguments)
    except kind:
        return True

assert importlib.util.find_spec("onnxruntime") and int(ort.__version__.split(".")[1]) >= 23
assert "CPUExecutionProvider" in get_available_providers()
assert raises(NoSuchFile, ort.InferenceSession, "missing.onnx")
assert raises(InvalidProtobuf, ort.InferenceSession, b"no model")
assert raises(InvalidArgument, ort.InferenceSession("model.onnx").run, None, {"x": [[1.0]]})
from onnxruntime.quantization import quantize_dynamic
print(ort.InferenceSession.__module__.partition(".")[0])
"""
WORKER = """
import os, numpy as np, onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = 1
by_path = ort.InferenceSession("model.onnx", options)
by_bytes = ort.InferenceSession(open("model.onnx", "rb").read(), options)
os.chdir("/")
for rows in [48, 50] * 500:
    by_path.run(None, {"x": np.full((rows, 4), 271828, np.float32)})
    by_bytes.run(None, {"x": np.zeros((8, 4), np.float32)})
"""


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(dense("batch"))


def python(*words, status=0, **variables):
    command = [sys.executable, *map(str, words)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert result.returncode == status, result.stderr
    return result.stdout if status == 0 else result.stderr


def command(*words, **more):
    return python("-m", "tunesmith", *words, **more)


def test_one_line_switches_a_program():
    assert python("-c", CATCHER) == "onnxruntime\n"
    line = "import tunesmith; tunesmith.replace_onnxruntime()"
    assert python("-c", line + CATCHER) == "tunesmith\n"
    assert python("-c", f"import onnxruntime; {line}; {line}{CATCHER}") == "tunesmith\n"


def test_exec_switches_a_program_and_its_children(tmp_path):
    assert command("exec", "--", sys.executable, "-c", CATCHER) == "tunesmith\n"
    parent = "import subprocess, sys; subprocess.run([sys.executable, '-c', sys.argv[1]])"
    assert command("exec", "--", sys.executable, "-c", parent, CATCHER) == "tunesmith\n"
    assert not (tmp_path / "tuning.db.recorded").exists()


def test_exec_changes_nothing_else(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("print('mine')")
    paths = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
    script = "import sys; print(sys.argv[1:], 'numpy' in sys.modules, sys.path)"
    words = ["-c", script, "$HOME; a", "--db"]
    expected = python(*words, PYTHONPATH=paths)
    assert command("exec", "--", sys.executable, *words, PYTHONPATH=paths).endswith(expected)
    command("exec", "--", sys.executable, "-c", "exit(7)", status=7)
    assert "cannot run `no-such-program`" in command("exec", "--", "no-such-program", status=2)


def test_a_recording_is_tuned(tmp_path):
    assert "exec --record" in command("tune", "--recorded", status=2)
    command("exec", "--record", "--", sys.executable, "-c", WORKER)
    folder = tmp_path / "tuning.db.recorded"
    assert all("271828" not in file.read_text() for file in folder.glob("*.json"))
    (folder / "damaged.json").write_text("{")
    report = json.loads(command("tune", "--recorded", "--trials", 12, "--json"))
    rows = {entry["model"]: entry["shapes"]["x"][0] for entry in report["models"]}
    assert rows.pop(str(tmp_path / "model.onnx")) in (48, 50)
    assert list(rows.values()) == [8]
    assert 0 < report["trials"] <= 12
    assert "cannot be used with" in command("tune", "--recorded", "model.onnx", status=2)
    assert "required" in command("tune", status=2)
