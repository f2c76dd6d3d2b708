"""Quantized files, made as their users make them: with ONNX Runtime's tools."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

from .arrays import Arrays
from .models import exported


class OneSample:
    """Calibration data, in the form that `quantize_static` reads."""

    def __init__(self, inputs: Path) -> None:
        with np.load(inputs) as archive:
            self._left: list[Arrays] = [dict(archive)]

    def get_next(self) -> Arrays | None:
        return self._left.pop() if self._left else None


def int8(name: str) -> Path:
    """A real model in 8 bits: a transformer dynamically, and a convolutional network statically."""
    if name == "minilm":
        return exported("minilm-int8")[0]
    original, inputs = exported(name)
    model = original.with_stem(f"{name}-int8")
    if model.exists():
        return model
    partial = model.with_suffix(".partial.onnx")
    if name == "vit":
        quantization.quantize_dynamic(original, partial)
    else:
        quantization.quantize_static(
            original,
            partial,
            OneSample(inputs),
            quant_format=quantization.QuantFormat.QDQ,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
    return partial.rename(model)


def block_products(model: Path, rows: int, level: int, layers: int, side: int, block: int) -> Path:
    """Writes a chain of square `MatMulNBits` with random 4-bit weights, and returns its inputs."""
    random, blocks = np.random.default_rng(0), side // block
    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []
    for at in range(layers):
        nibbles = random.integers(256, size=(side, blocks, block // 2), dtype=np.uint8)
        # Scales of this size keep the activations near unit size.
        scales = (random.uniform(-0.37, 0.37, side * blocks) / side**0.5).astype(np.float32)
        weights += map(numpy_helper.from_array, (nibbles, scales), (f"w{at}", f"s{at}"))
        nodes.append(
            helper.make_node(
                "MatMulNBits",
                [f"x{at}", f"w{at}", f"s{at}"],
                [f"x{at + 1}"],
                domain="com.microsoft",
                K=side,
                N=side,
                bits=4,
                block_size=block,
                accuracy_level=level,
            )
        )
    first, last = (
        helper.make_tensor_value_info(f"x{at}", onnx.TensorProto.FLOAT, [rows, side])
        for at in (0, layers)
    )
    graph = helper.make_graph(nodes, "products", [first], [last], weights)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), model)
    inputs = model.with_suffix(".npz")
    np.savez(inputs, allow_pickle=False, x0=random.standard_normal((rows, side), np.float32))
    return inputs
