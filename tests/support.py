"""Building small ONNX models, and running them on Tunesmith and on ONNX Runtime."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

Arrays = dict[str, np.ndarray]
Shape = tuple[int, ...]

KERNEL_TOLERANCE = 1e-5
MODEL_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Tunesmith:
    """The command line, with a folder and a tuning database of its own."""

    binary: Path
    folder: Path

    def call(self, *arguments: object, status: int = 0) -> subprocess.CompletedProcess[str]:
        result = subprocess.run(
            [self.binary, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | {"TUNESMITH_DB": str(self.folder / "tuning.db")},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == status, result.stderr
        return result

    def report(self, *arguments: object) -> dict[str, Any]:
        return json.loads(self.call(*arguments, "--json").stdout)

    def refusal(self, *arguments: object) -> str:
        """Runs a command that must be refused, and returns its error message."""
        result = self.call(*arguments, status=2)
        assert result.stdout == ""
        return result.stderr

    def run_file(self, model: Path, inputs: Path, *options: object) -> Arrays:
        outputs = self.folder / "outputs.npz"
        outputs.unlink(missing_ok=True)
        self.call("run", model, "--inputs", inputs, "--outputs", outputs, *options)
        with np.load(outputs) as archive:
            return dict(archive)

    def run(self, model: Path, inputs: Arrays, *options: object) -> Arrays:
        np.savez(self.folder / "inputs.npz", **inputs)
        return self.run_file(model, self.folder / "inputs.npz", *options)


def normal(seed: int = 0, /, **shapes: Shape) -> Arrays:
    random = np.random.default_rng(seed)
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def build_model(nodes: list[onnx.NodeProto], inputs: Arrays, weights: Arrays) -> onnx.ModelProto:
    """A model whose outputs are the values that no node reads."""
    read = {name for node in nodes for name in node.input}
    graph = helper.make_graph(
        nodes,
        "test",
        [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, array.shape)
            for name, array in inputs.items()
        ],
        [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
            for node in nodes
            for name in node.output
            if name and name not in read
        ],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    # The versions that PyTorch writes.
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
    return onnx.shape_inference.infer_shapes(model, strict_mode=True)


def save(model: onnx.ModelProto, folder: Path, **options: object) -> Path:
    path = folder / "model.onnx"
    onnx.save(model, path, **options)
    return path


def reference(model: Path, inputs: Arrays) -> Arrays:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def assert_close(actual: Arrays, expected: Arrays, tolerance: float = KERNEL_TOLERANCE) -> None:
    """Same names, types and shapes, and ‖actual − expected‖ / ‖expected‖ within the tolerance."""
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape), name
        exact = wanted.astype(np.float64)
        error = np.linalg.norm(actual[name] - exact) / np.linalg.norm(exact)
        assert error <= tolerance, f"{name}: relative error {error:.1e}"
