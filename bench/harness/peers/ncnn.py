"""ncnn, running the model that its converter pnnx makes from the ONNX file."""

import shutil
import subprocess
from importlib.metadata import distribution
from pathlib import Path

import ncnn  # type: ignore[import-not-found]
import numpy as np
import onnxruntime

from ..arrays import Array, Arrays
from .session import Session

LOWER_PRECISION = [
    *(f"use_fp16_{part}" for part in ("packed", "storage", "arithmetic")),
    *(f"use_bf16_{part}" for part in ("packed", "storage")),
    *(f"use_int8_{part}" for part in ("packed", "storage", "arithmetic", "inference")),
]
SPEED = ["use_winograd_convolution", "use_sgemm_convolution", "use_packing_layout", "lightmode"]


def load(model: Path, inputs: Arrays, threads: int) -> Session:
    folder = converted(model)
    net = start(folder, threads)
    input_names, output_shapes = signature(model)
    given = {f"in{position}": to_mat(inputs[name]) for position, name in enumerate(input_names)}
    results = {f"out{position}": ncnn.Mat() for position in range(len(output_shapes))}

    def call() -> None:
        with net.create_extractor() as extractor:
            for name, mat in given.items():
                extractor.input(name, mat)
            for name, mat in results.items():
                if extractor.extract(name, mat) != 0:
                    raise SystemExit(f"{model}: ncnn cannot compute {name}")

    def outputs() -> Arrays:
        pairs = zip(output_shapes.items(), results.values(), strict=True)
        return {name: mat.numpy().reshape(shape) for (name, shape), mat in pairs}

    return Session([call], outputs)


def to_mat(array: Array) -> ncnn.Mat:
    """A copy without the batch axis, which is the first of size 1.

    The script that pnnx writes takes a sequence's steps for its batch, and gets wrong results.
    """
    sample = array.squeeze(array.shape.index(1))
    sample = sample.astype(np.int32 if array.dtype == np.int64 else np.float32)
    return ncnn.Mat(sample).clone()


def converted(model: Path) -> Path:
    """A folder beside the model with the files that pnnx writes, made on first use."""
    folder = model.with_suffix(".ncnn")
    if not (folder / "model.ncnn.param").exists():
        folder.mkdir(exist_ok=True)
        shutil.copyfile(model, folder / "model.onnx")
        pnnx = str(distribution("pnnx").locate_file("pnnx/pnnx"))
        command = [pnnx, "model.onnx", "fp16=0"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            raise SystemExit(f"{model}: pnnx exited with {result.returncode}:\n{result.stderr}")
    return folder


def start(folder: Path, threads: int) -> ncnn.Net:
    net = ncnn.Net()
    net.opt.num_threads = threads
    for option in [*LOWER_PRECISION, *SPEED]:
        setattr(net.opt, option, option in SPEED)
    graph, weights = (str(folder / f"model.ncnn.{suffix}") for suffix in ("param", "bin"))
    if net.load_param(graph) != 0 or net.load_model(weights) != 0:
        raise SystemExit(f"{folder}: ncnn cannot load what pnnx wrote")
    return net


def signature(model: Path) -> tuple[list[str], dict[str, list[int]]]:
    """The inputs' names and the outputs' shapes, in order: pnnx replaces names with numbers."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return [x.name for x in session.get_inputs()], {y.name: y.shape for y in session.get_outputs()}
