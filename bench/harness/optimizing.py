"""A model's file after each of the tools that ONNX Runtime's users pass it through."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx
import onnxruntime as ort
from onnxruntime import quantization

from .contestants import execute
from .quantizing import OneSample
from .rivals import pytorch_python

Tool = Callable[[Path, Path, Path], None]
"""Takes a model with its weights inside it, its inputs, and the path to write."""


def extended(model: Path, _inputs: Path, result: Path) -> None:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(result)
    ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def transformer(model: Path, _inputs: Path, result: Path) -> None:
    """It runs beside PyTorch, which it imports."""
    kinds = {"vit": "vit", "distilgpt2": "gpt2", "whisper": "bart"}
    kind = kinds.get(model.stem.partition("-")[0], "bert")
    options = ("--input", model, "--output", result, "--model_type", kind, "--opt_level", 0)
    execute(pytorch_python(), "-m", "onnxruntime.transformers.optimizer", *options)


def dynamic(model: Path, _inputs: Path, result: Path) -> None:
    quantization.quantize_dynamic(model, result)


def static(form: str, model: Path, inputs: Path, result: Path) -> None:
    quantization.quantize_static(
        model,
        result,
        OneSample(inputs),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType.QUInt8,
    )


FUSING: dict[str, Tool] = {"extended": extended, "transformer": transformer}
QUANTIZING: dict[str, Tool] = {
    "dynamic": dynamic,
    "QDQ": partial(static, "QDQ"),
    "QOperator": partial(static, "QOperator"),
}


def in_one_file(model: Path, scratch: Path) -> Path:
    """A copy that holds its weights, since the tools' results would refer to the file of those."""
    onnx.save(onnx.load(model), scratch / model.name)
    return scratch / model.name
