"""The limits and modes that GPUs' drivers have, through stand-ins that enforce them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from onnx import helper
from support import assert_close, build_model, normal, reference, save

PRODUCT = "def f(A: f32[N, 12], B: const f32[12, 8]) -> Y { Y[i, j] = sum[k](A[i, k] * B[k, j]) }"
ON_STAND_IN = pytest.mark.skipif(
    "STAND_IN" not in os.environ, reason="needs .ci/with-cuda-stand-in"
)


def run_python(script):
    """A driver reads its settings once, so each needs a new process."""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr


@pytest.fixture
def low_limits(target, tmp_path, monkeypatch):
    source, library = Path(__file__).parent / "opencl" / "limits.c", tmp_path / "limits.so"
    flags = ["-shared", "-fPIC", "-Wl,--no-as-needed", "-l:libOpenCL.so.1", "-ldl"]
    subprocess.run(["cc", source, "-o", library, *flags], check=True)
    monkeypatch.setenv("OPENCL_DYLIB_PATH", str(library))


@pytest.mark.parametrize("target", ["opencl"], indirect=True)
@pytest.mark.usefixtures("low_limits")
def test_a_kernel_gets_no_more_threads_than_its_driver_allows(tunesmith, tmp_path):
    source, inputs = tmp_path / "f.te", normal(X=(300, 70))
    source.write_text("def f(X: f32[300, 70]) -> Y { Y[i, j] = 2 * X[i, j] }")
    assert_close(tunesmith.run(source, inputs, "--target", "opencl"), {"Y": 2 * inputs["X"]})
    (tmp_path / "wide.txt").write_text("Y: block i\nY: thread j\n")
    failed = tunesmith.call("run", source, "--target", "opencl", "--schedule", "wide.txt", status=1)
    assert "more threads in a block than 4" in failed.stderr


@pytest.mark.parametrize("target", ["opencl"], indirect=True)
@pytest.mark.usefixtures("low_limits")
def test_a_concat_of_600_inputs_fits_the_room_for_parameters(tunesmith, tmp_path):
    inputs = normal(**{f"x{n}": (2,) for n in range(600)})
    model = save(
        build_model([helper.make_node("Concat", inputs, ["y"], axis=0)], inputs, {}), tmp_path
    )
    assert_close(tunesmith.run(model, inputs, "--target", "opencl"), reference(model, inputs))


@pytest.mark.parametrize("target", ["opencl"], indirect=True)
@pytest.mark.usefixtures("low_limits")
def test_a_formula_of_100_operands_fits_the_room_for_parameters(tunesmith, tmp_path):
    source, inputs = tmp_path / "f.te", normal(**{f"X{n}": (5,) for n in range(100)})
    arguments = ", ".join(f"{name}: f32[5]" for name in inputs)
    source.write_text(
        f"def f({arguments}) -> Y {{ Y[i] = {' + '.join(f'{n}[i]' for n in inputs)} }}"
    )
    assert_close(tunesmith.run(source, inputs, "--target", "opencl"), {"Y": sum(inputs.values())})


@ON_STAND_IN
def test_tuning_on_cuda_in_exclusive_process_mode(tmp_path, monkeypatch):
    monkeypatch.setenv("STAND_IN_EXCLUSIVE", str(tmp_path / "context"))
    run_python(f"""
import subprocess, sys, numpy as np, tunesmith
product = tunesmith.compile({PRODUCT!r}, target="cuda")
assert product(A=np.ones((6, 12), "f"), B=np.ones((12, 8), "f")).max() == 12
report = tunesmith.tune(product, trials=3, dims={{"N": 6}})
assert report.trials == 3 and report.after_ms is not None, report
other = [sys.executable, "-m", "tunesmith", "run", "zoo:dqn", "--target", "cuda"]
assert "one process at a time" in subprocess.run(other, capture_output=True, text=True).stderr
""")


@ON_STAND_IN
def test_idle_plans_on_cuda_give_their_memory_back(monkeypatch):
    monkeypatch.setenv("STAND_IN_MEMORY", str(16 << 20))
    run_python("""
import ctypes, numpy as np, tunesmith
double = "def f(X: f32[N]) -> Y { Y[i] = 2 * X[i] }"
def free_mebibytes():
    free, whole = ctypes.c_size_t(), ctypes.c_size_t()
    ctypes.CDLL("libcuda.so").cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(whole))
    return free.value / 2**20

# Each plan holds 2 MiB, and the last one 14 MiB.
formulas = [tunesmith.compile(double, target="cuda") for _ in range(12)]
for formula in formulas * 2:
    assert formula(X=np.ones(1 << 18, "f")).min() == 2
    assert free_mebibytes() > 16 - 4 - 2.1
assert formulas[0](X=np.ones(7 << 18, "f")).min() == 2
""")


@ON_STAND_IN
def test_the_command_for_a_cuda_machine_checks_tunes_and_compares(binary, tmp_path):
    command, cases = Path(__file__).parent.parent / "bench" / "check-gpu", ["f16", "bytes", "dqn"]
    subprocess.run([command, binary, tmp_path, "--seconds", "30", "--cases", *cases], check=True)
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["bytes"]["error"] == 0
    assert 0 < report["dqn"]["tuned_error"] < 1e-4
    assert report["dqn"]["cuDNN and cuBLAS ms"] >= 0
    assert (tmp_path / "measurements.jsonl").stat().st_size > 0
