"""`tune`, and the command that the wheel installs."""

import json
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np
import pytest
from samples import dense, finish, start
from support import Tunesmith, normal

import tunesmith

COMMAND = Path(sysconfig.get_path("scripts")) / "tunesmith"
PRODUCT = "def f(A: f32[N, 64], B: const f32[64, 64]) -> Y { Y[i, j] = sum[k](A[i, k] * B[k, j]) }"


def test_tunes_with_no_path_and_later_sessions_use_the_result(tmp_path, database):
    (tmp_path / "model.onnx").write_bytes(dense("batch"))
    script = """
        import logging, sys, numpy as np, tunesmith
        logging.basicConfig(level=logging.INFO, stream=sys.stdout)
        # A module in the current folder must not become the worker.
        open("tunesmith.py", "w").write("raise SystemExit(1)")
        x = np.ones((64, 4), np.float32)
        report = tunesmith.tune("model.onnx", trials=16, inputs={"x": x})
        assert 0 < report.trials <= 16 and report.before_ms > 0 and report.after_ms > 0, report
        tunesmith.InferenceSession("model.onnx", dims={"batch": 64}).run(None, {"x": x})
        print("elsewhere")
        tunesmith.InferenceSession("model.onnx", dims={"batch": 64}, db="other.db")
    """
    tuned, untuned = finish(start(script, tmp_path))[0].split("elsewhere")
    assert "nothing is tuned" not in tuned
    assert "nothing is tuned" in untuned
    assert database.exists()


def test_tunes_a_formula_within_its_budget(tmp_path, database):
    product = tunesmith.compile(PRODUCT, threads=1, db=tmp_path / "own.db")
    arrays = normal(A=(32, 64), B=(64, 64))
    report = tunesmith.tune(product, 1.5, inputs=arrays)
    assert report.seconds < 2.5
    np.testing.assert_allclose(product(**arrays), arrays["A"] @ arrays["B"], atol=1e-4)
    assert (tmp_path / "own.db").exists()
    assert not database.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"budget": -1}, "budget"), ({"trials": 1.5}, "trials"), ({"trials": 1}, "batch")],
)
def test_refusals(options, message):
    with pytest.raises(tunesmith.RefusedError, match=message):
        tunesmith.tune(dense("batch"), **options)


def test_the_command_is_installed(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    command = Tunesmith(COMMAND, tmp_path)
    (tmp_path / "product.te").write_text(PRODUCT)
    assert command.call("--version").stdout == f"tunesmith {tunesmith.__version__}\n"
    assert command.report("doctor")["problems"] == []
    assert command.report("tune", "product.te", "--dim", "N=8", "--trials", 4)["trials"] == 4
    assert "absent.onnx" in command.refusal("run", "absent.onnx")
    assert "Usage: tunesmith" in command.refusal("--unheard")


def test_the_module_is_the_command_and_loads_no_numpy():
    arguments = [sys.executable, "-X", "importtime", "-m", "tunesmith", "zoo", "list", "--json"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "resnet18" in [entry["name"] for entry in json.loads(result.stdout)]
    assert "numpy" not in result.stderr


def test_ctrl_c_ends_the_command():
    process = subprocess.Popen(
        [COMMAND, "bench", "zoo:resnet18", "--runs", "100000"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=5) == -signal.SIGINT
    finally:
        process.kill()


def test_a_range_is_tuned_and_its_exported_winners_serve_a_session(tmp_path, binary, caplog):
    model, winners = tmp_path / "model.onnx", tmp_path / "winners.jsonl"
    model.write_bytes(dense("batch"))
    report = tunesmith.tune(model, trials=8, dims={"batch": (32, 64)}, workers=[f"{binary} worker"])
    assert report.trials == 8
    export = ("db", "export", winners, "--model", model, "--dim", "batch=32..64")
    Tunesmith(binary, tmp_path).call(*export)
    with winners.open("a") as file:
        file.write('{"format": 1, "ta')
    session = tunesmith.InferenceSession(model, db=tmp_path / "none.db", records=winners)
    assert session.run(["y"], {"x": np.ones((48, 4), np.float32)})[0].shape[0] == 48
    assert "is skipped: it is cut short" in caplog.text
    with pytest.raises(tunesmith.RefusedError, match="two integers"):
        tunesmith.tune(model, dims={"batch": (1, 2, 3)})


def test_a_list_is_tuned_and_exported_without_its_sizes(tmp_path, binary):
    model, winners = tmp_path / "model.onnx", tmp_path / "winners.jsonl"
    model.write_bytes(dense("batch"))
    report = tunesmith.tune(model, trials=6, dims={"batch": [700, 1, 9]})
    assert {size.dims["batch"]: size.trials for size in report.sizes} == {1: 2, 9: 2, 700: 2}
    assert report.after_ms == pytest.approx(sum(size.after_ms for size in report.sizes))
    command = Tunesmith(binary, tmp_path)
    assert command.call("db", "export", winners, "--model", model).stderr == ""
    flags = ("--dim", "batch=1,9,700", "--db", "none.db", "--records", winners, "--profile")
    sizes = command.report("bench", model, "--runs", 1, *flags)["sizes"]
    assert ["tuned" in [row["schedule"] for row in size["profile"]] for size in sizes] == [True] * 3
    for wrong in ([], [1, -1], [1.5]):
        with pytest.raises(tunesmith.RefusedError, match="the list of `batch`"):
            tunesmith.tune(model, dims={"batch": wrong})


def test_only_a_database_that_is_named_has_to_be_readable(database, caplog):
    database.write_text("some notes")
    formula, x = "def f(A: f32[N]) -> Y { Y[i] = A[i] + 1 }", np.ones(2, np.float32)
    assert tunesmith.compile(formula)(A=x).tolist() == [2, 2]
    assert "cannot be read" in caplog.text
    with pytest.raises(tunesmith.RefusedError, match="not a Tunesmith database"):
        tunesmith.compile(formula, db=database)(A=x)
    assert database.read_text() == "some notes"


def test_records_are_found_after_a_change_of_folder(tmp_path, monkeypatch):
    record = {"format": 1, "kind": "layouts", "task": "", "device": "", "isa": "", "threads": 1}
    (tmp_path / "mine.jsonl").write_text(
        json.dumps(record | {"release": "", "time": 0, "sides": ""})
    )
    (tmp_path / "f.te").write_text("def f(A: f32[N]) -> Y { Y[i] = A[i] + 1 }")
    monkeypatch.chdir(tmp_path)
    session = tunesmith.InferenceSession("f.te", records="mine.jsonl")
    monkeypatch.chdir(tmp_path.parent)
    assert session.run(None, {"A": np.ones(2, np.float32)})[0].tolist() == [2, 2]
