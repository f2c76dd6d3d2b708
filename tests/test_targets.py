"""The targets that need outside tools, against ONNX Runtime. TEST_ALL=1 adds the slow cases."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import MODEL_TOLERANCE, assert_close, build_model, normal, reference, save

INPUTS = {
    "dqn": normal(input=(1, 4, 84, 84)),
    "resnet18": normal(input=(1, 3, 224, 224)),
    "mobilenet": normal(input=(1, 3, 224, 224)),
    "lstm": {"input": np.random.default_rng(0).integers(10_000, size=(35, 1), dtype=np.int64)},
    "dcgan": normal(input=(1, 100, 1, 1)),
}
SLOW = pytest.mark.skipif(not os.environ.get("TEST_ALL"), reason="slow: set TEST_ALL=1")
NETWORKS = [pytest.param(name, marks=[] if name == "dqn" else SLOW) for name in INPUTS]
GPUS = ["opencl", "cuda"]
CROSS = "aarch64-linux-gnu-gcc"


def from_zoo(tunesmith, name):
    model = tunesmith.folder / f"{name}.onnx"
    tunesmith.call("zoo", "save", name, model)
    return model


def formula(tunesmith, text):
    path = tunesmith.folder / "formula.te"
    path.write_text(text)
    return path


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("target", ["c", *GPUS], indirect=True)
def test_a_network_matches_onnxruntime(tunesmith, target, name):
    model, inputs = from_zoo(tunesmith, name), INPUTS[name]
    outputs = tunesmith.run(model, inputs, "--target", target)
    assert_close(outputs, reference(model, inputs), MODEL_TOLERANCE)


@pytest.mark.skipif(
    not (shutil.which(CROSS) and shutil.which("qemu-aarch64")), reason=f"needs {CROSS} and QEMU"
)
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_exported_for_neon_matches_onnxruntime(tunesmith, tmp_path, name):
    model, inputs = from_zoo(tunesmith, name), INPUTS[name]
    expected = reference(model, inputs)["output"]
    tunesmith.call("export", model, "--target", "neon", "--out", tmp_path)
    inputs["input"].tofile(tmp_path / "in.bin")
    for command in [
        f"{CROSS} -static example.c libmodel.a -lpthread -o example",
        "qemu-aarch64 -cpu cortex-a53 ./example 2 1 in.bin out.bin",
    ]:
        subprocess.run(command.split(), cwd=tmp_path, check=True, timeout=300)
    output = np.fromfile(tmp_path / "out.bin", np.float32).reshape(expected.shape)
    assert_close({"output": output}, {"output": expected}, MODEL_TOLERANCE)


@pytest.mark.parametrize("target", GPUS, indirect=True)
def test_tuning_stores_a_winner_under_the_gpu(tunesmith, target):
    source = formula(
        tunesmith,
        "def f(A: f32[6, 12], B: const f32[12, 8]) -> Y { Y[i, j] = sum[k](A[i, k] * B[k, j]) }",
    )
    report = tunesmith.report("tune", source, "--target", target, "--device", 0, "--trials", 4)
    assert report["trials"] == 4
    assert not any(report["failures"].values())
    assert [row["target"] for row in tunesmith.report("db", "list")] == [target]
    bench = tunesmith.report("bench", source, "--target", target, "--runs", 3)
    assert bench["device_ms"] > 0
    inputs = normal(A=(6, 12), B=(12, 8))
    outputs = tunesmith.run(source, inputs, "--target", target)
    assert_close(outputs, {"Y": inputs["A"] @ inputs["B"]})


@pytest.mark.parametrize("target", GPUS, indirect=True)
def test_a_bad_index_is_refused_and_the_next_call_works(target):
    import tunesmith

    source = "def f(I: i64[2], T: f32[3]) -> Y { Y[i] = T[I[i]] }"
    pick, table = tunesmith.compile(source, target=target), np.float32([5, 6, 7])
    with pytest.raises(tunesmith.RefusedError, match="out of range"):
        pick(I=np.int64([0, 3]), T=table)
    assert pick(I=np.int64([2, 0]), T=table).tolist() == [7, 5]


@pytest.mark.parametrize("target", GPUS, indirect=True)
def test_an_unknown_device_is_refused_with_the_known_ones(tunesmith, target):
    message = tunesmith.refusal("run", "zoo:dqn", "--target", target, "--device", "abacus")
    assert "no device `abacus`; there are: 0: " in message


def test_a_missing_driver_says_what_to_install(tunesmith, unavailable, tmp_path, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    for missing in {"opencl", "cuda" if "cuda" in unavailable else "opencl"}:
        for command in ["run", "tune"]:
            assert "Install" in tunesmith.refusal(command, "zoo:dqn", "--target", missing)


def test_export_refuses_a_routine_by_name(tunesmith, tmp_path):
    nodes = [
        helper.make_node("Relu", ["x"], ["y"]),
        helper.make_node("TopK", ["y", "k"], ["best", "where"], "ranking"),
    ]
    model = build_model(nodes[:1], normal(x=(9,)), {})
    model.graph.node.append(nodes[1])
    model.graph.initializer.append(numpy_helper.from_array(np.int64([2]), "k"))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("best", TensorProto.FLOAT, [2]))
    message = tunesmith.refusal("export", save(model, tmp_path), "--out", tmp_path / "out")
    assert "node `ranking` (TopK) is a plain routine" in message


def test_export_keeps_an_unused_input_and_any_name(tunesmith, tmp_path):
    name = "x */ #error\n"
    inputs = normal(**{"unused": (2,), name: (3,)})
    model = save(build_model([helper.make_node("Neg", [name], ["y"])], inputs, {}), tmp_path)
    tunesmith.call("export", model, "--out", tmp_path)
    for number, array in enumerate(inputs.values()):
        array.tofile(tmp_path / f"{number}.bin")
    for command in ["cc example.c libmodel.a -lpthread", "./a.out 1 1 0.bin 1.bin y.bin"]:
        subprocess.run(command.split(), cwd=tmp_path, check=True)
    assert np.array_equal(np.fromfile(tmp_path / "y.bin", np.float32), -inputs[name])
