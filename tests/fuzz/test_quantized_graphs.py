"""Random quantized chains against unoptimised ONNX Runtime. QUANTIZED_SEEDS picks other cases.

Every scale is a power of two, so no float ever rounds, and the outputs must be equal bit for bit.
"""

import os
from random import Random

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from checks import random_options
from onnx import helper, numpy_helper

import tunesmith

SEEDS = range(*map(int, os.environ.get("QUANTIZED_SEEDS", "0..60").split("..")))
ONE_TUNED_IN = 30
BYTES = [np.uint8, np.int8]


class Chain:
    """A model from `x` to `last`, which is four-dimensional and has `channels` channels."""

    def __init__(self, seed):
        self.random, self.numbers = Random(seed), np.random.default_rng(seed)
        self.nodes, self.weights = [], []
        self.channels = self.random.choice([1, 3, 8, 16, 21])
        self.shape = [1, self.channels, self.random.randint(4, 14), self.random.randint(4, 14)]
        self.last = self.requantized("x")

    def add(self, operator, *inputs, **attributes):
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.weights.append(numpy_helper.from_array(value, f"w{len(self.weights)}"))
            names.append(value if isinstance(value, str) else self.weights[-1].name)
        self.nodes.append(helper.make_node(operator, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def integers(self, dtype, shape):
        limits = ml_dtypes.iinfo(dtype)
        low, high = int(limits.min), int(limits.max)
        if self.random.random() < 0.25:
            low, high = max(low, -64), min(high, 64)
        return np.asarray(self.numbers.integers(low, high + 1, shape)).astype(dtype)

    def scales(self, shape, exponent):
        return np.asarray(2.0 ** (exponent + self.numbers.integers(2, size=shape)), np.float32)

    def requantized(self, value):
        parameters = self.scales((), -4), self.integers(self.random.choice(BYTES), ())
        return self.add(
            "DequantizeLinear", self.add("QuantizeLinear", value, *parameters), *parameters
        )

    def weight(self, shape, axis, block=0):
        """Quantized for the whole tensor, along an axis, or in blocks along it."""
        dtype = self.random.choice([np.int8, np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4])
        of_scales = self.random.choice([(), (shape[axis],)])
        if block:
            of_scales = [-(-size // block) if at == axis else size for at, size in enumerate(shape)]
        is_signed = ml_dtypes.iinfo(dtype).min < 0
        zeros = self.integers(dtype, of_scales)
        zeros = np.zeros_like(zeros) if is_signed and self.random.random() < 0.7 else zeros
        scales = self.scales(of_scales, -1 - ml_dtypes.iinfo(dtype).bits)
        values = self.integers(dtype, shape)
        return self.add("DequantizeLinear", values, scales, zeros, axis=axis, block_size=block)

    def convolution(self):
        pick, group = self.random.choice, self.random.choice([1, 1, self.channels])
        size, filters = pick([1, 3, 3]), group if group > 1 else pick([1, 8, 16, 19])
        weight = self.weight([filters, self.channels // group, size, size], 0)
        bias = [self.integers(np.int8, filters).astype(np.float32) / 64] * pick([0, 1])
        self.channels, stride, dilation = filters, pick([1, 1, 2]), pick([1, 1, 1, 2])
        window = {"pads": [size // 2 * dilation] * 4, "dilations": [dilation] * 2}
        return self.add(
            "Conv", self.last, weight, *bias, group=group, strides=[stride] * 2, **window
        )

    def product(self):
        columns, block = self.random.choice([5, 16, 40]), self.random.choice([0, 0, 8, 16])
        weight = self.weight([self.channels, columns], 0 if block else 1, block)
        rows, self.channels = self.add("Transpose", self.last, perm=[0, 2, 3, 1]), columns
        return self.add("Transpose", self.add("MatMul", rows, weight), perm=[0, 3, 1, 2])

    def pool(self):
        size = self.random.choice([1, 3])
        return self.add("MaxPool", self.last, kernel_shape=[size, 3], pads=[size // 2, 1] * 2)

    def residual(self):
        return self.add("Add", self.last, self.requantized(self.pool()))

    def concatenation(self):
        self.channels *= 2
        return self.add("Concat", self.last, self.requantized(self.pool()), axis=1)

    def grow(self):
        steps = [self.convolution] * 3 + [self.product, self.pool, self.residual]
        value = self.random.choice(steps + [self.concatenation] * (self.channels < 16))()
        self.last = self.requantized(
            self.add("Relu", value) if self.random.random() < 0.3 else value
        )

    def model(self, is_open):
        shape = ["n", self.shape[1], "h", "w"] if is_open else self.shape
        x, y = (
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dims)
            for name, dims in [("x", shape), (self.last, None)]
        )
        graph = helper.make_graph(self.nodes, "chain", [x], [y], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_quantized_chain_gives_the_reference_result(seed, tmp_path):
    chain, is_open = Chain(seed), seed % 3 == 0
    for _ in range(chain.random.randint(1, 5)):
        chain.grow()
    model, options, path = chain.model(is_open), random_options(chain.random), tmp_path / "m.onnx"
    onnx.save(model, path)
    shapes = [chain.shape] + [[2, chain.shape[1], 5, 17]] * is_open
    calls = [{"x": chain.integers(np.int8, shape).astype(np.float32) / 32} for shape in shapes]
    if seed % ONE_TUNED_IN == 1:
        tunesmith.tune(path, trials=24, inputs=calls[0], **options)
    session = tunesmith.InferenceSession(path, **options)
    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    reference = onnxruntime.InferenceSession(path, plain)
    for inputs in calls:
        wanted = reference.run(None, inputs)[0]
        np.testing.assert_array_equal(session.run(None, inputs)[0], wanted, f"{path}, {options}")
