"""The model files and inputs that the sections measure."""

import os
import sys
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from .contestants import BenchmarkError, execute
from .rivals import pytorch_python
from .settings import BENCH, WORK
from .tunesmith import binary

# The vocabulary size. The zoo's only integer inputs are the language model's word ids.
WORDS = 10_000


def exported(name: str) -> tuple[Path, Path]:
    """The paths of a model from `bench/exporter` and of its inputs, exported on first use."""
    folder = Path(os.environ.get("BENCH_MODELS") or WORK / "models")
    model, inputs = folder / f"{name}.onnx", folder / f"{name}.npz"
    if not (model.exists() and inputs.exists()):
        print(f"exporting {name} to {folder}", file=sys.stderr)
        photograph = distribution("scikit-image").locate_file("skimage/data/chelsea.png")
        execute(pytorch_python(), "-m", "exporter", photograph, folder, name, PYTHONPATH=str(BENCH))
    return model, inputs


def from_zoo(name: str, scratch: Path) -> tuple[Path, Path]:
    """A built-in model saved as ONNX, so that all contestants read one file, and seeded inputs."""
    model = scratch / f"{name}.onnx"
    if not model.exists():
        execute(binary(), "zoo", "save", name, model)
    return with_inputs(model)


def with_inputs(model: Path) -> tuple[Path, Path]:
    """The model, and a file of seeded inputs beside it."""
    inputs = model.with_suffix(".npz")
    if not inputs.exists():
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        random = np.random.default_rng(0)
        arrays = {
            x.name: random.integers(WORDS, size=x.shape, dtype=np.int64)
            if x.type == "tensor(int64)"
            else random.standard_normal(x.shape, np.float32)
            for x in session.get_inputs()
        }
        np.savez(inputs, allow_pickle=False, **arrays)
    return model, inputs


def in_batches(model: Path, inputs: Path, size: int) -> tuple[Path, Path]:
    """Writes a copy of a batch-1 model with batch `size`, and new random inputs for it."""
    proto, random = onnx.load(model), np.random.default_rng(1)
    for value in [*proto.graph.input, *proto.graph.output]:
        value.type.tensor_type.shape.dim[0].dim_value = size
    with np.load(inputs) as archive:
        shapes = {name: (size, *array.shape[1:]) for name, array in archive.items()}
    arrays = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    model, inputs = (path.with_stem(f"{path.stem}-{size}") for path in (model, inputs))
    onnx.save(proto, model)
    np.savez(inputs, allow_pickle=False, **arrays)
    return model, inputs


if __name__ == "__main__":
    try:
        for name in sys.argv[1:]:
            print(*exported(name))
    except BenchmarkError as error:
        sys.exit(str(error))
