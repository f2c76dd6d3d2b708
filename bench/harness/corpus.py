"""Random networks, from whose layers the shipped cost model learns.

No layer has the sizes of one in the benchmarks' networks. Either its images or its sequence have a
size that those never have, or else every layer has a width from `ODD_WIDTHS` on one side.
"""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ODD_WIDTHS = [48, 80, 112, 176, 208, 272, 400, 528, 784]
ROUND_WIDTHS = [16, 32, 64, 96, 128, 192, 256, 384, 512, 768, 1024]
USUAL_SIDES, OTHER_SIDES = [7, 14, 28, 56, 112], [6, 10, 12, 13, 18, 24, 26, 36, 48, 52, 72, 96]
USUAL_ROWS, OTHER_ROWS = [1, 1, 16, 35, 128, 197], [2, 5, 24, 50, 77, 96, 160, 224, 320, 640]
# The range of multiply-adds in a network's heaviest layer, which then takes about 20 µs to 6 ms.
WORK = (4e6, 3e8)


class Network:
    """Builds an ONNX graph. Each node's name starts with its kind."""

    def __init__(self, random: Random) -> None:
        self.random = random
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.heaviest = 0.0

    def node(self, kind: str, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}.{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(self, array: np.typing.NDArray[Any]) -> str:
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape: int) -> str:
        # Equal constants would be merged, and weights of one sign would rule out Winograd.
        pattern = np.array([1, -1, -1, 1, -1], np.float32) * self.random.random()
        return self.constant(np.resize(pattern, shape))

    def integers(self, *shape: int, dtype: type[np.integer[Any]] = np.int8) -> str:
        pattern = np.array([self.random.randint(-127, 127) for _ in range(251)])
        return self.constant(np.resize(pattern.astype(dtype), shape))

    def widths(self, count: int, is_usual: bool) -> list[int]:
        """Draws channel counts. If `is_usual`, every second one is from `ODD_WIDTHS`."""
        first = self.random.randrange(2)
        either = ROUND_WIDTHS * 2 + ODD_WIDTHS
        pools = [ODD_WIDTHS if is_usual and at % 2 == first else either for at in range(count)]
        chosen = [self.random.choice(pools[0])]
        for pool in pools[1:]:
            chosen.append(self.random.choice([n for n in pool if 1 / 6 <= n / chosen[-1] <= 6]))
        return chosen

    def side(self) -> tuple[int, bool]:
        """Draws an image's side, and says whether the benchmarks' networks have that size too."""
        is_usual = self.random.random() < 0.5
        return self.random.choice(USUAL_SIDES if is_usual else OTHER_SIDES), is_usual

    def conv(self, x: str, side: int, widths: list[int], size: int, **options: int) -> str:
        stride, groups = options.get("stride", 1), options.get("groups", 1)
        kind = "grouped" if groups > 1 else "pointwise" if size == 1 else "convolution"
        shape = (widths[1], widths[0] // groups, size, size)
        self.heaviest = max(self.heaviest, float(np.prod(shape)) * (side / stride) ** 2)
        window = {"strides": [stride] * 2, "pads": [options.get("pad", size // 2)] * 4}
        inputs = (x, self.weight(*shape), self.weight(widths[1]))
        y = self.node(kind, "Conv", *inputs, group=groups, **window)
        return self.node(kind, "Relu", y) if self.random.random() < 0.8 else y

    def dense(self, x: str, rows: int, widths: list[int]) -> str:
        # With few rows, the time goes to fetching the weights.
        self.heaviest = max(self.heaviest, max(rows, 12) * widths[0] * widths[1])
        y = self.node("product", "MatMul", x, self.weight(*widths))
        return self.node("product", "Add", y, self.weight(widths[1]))

    def shaped(self, x: str, shape: list[int], order: list[int]) -> str:
        y = self.node("attention", "Reshape", x, self.constant(np.array(shape)))
        return self.node("attention", "Transpose", y, perm=order)

    def save(self, input_shape: list[int], path: Path) -> Path:
        ends = [("x", input_shape), (self.nodes[-1].name, None)]
        x, y = (
            helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in ends
        )
        graph = helper.make_graph(self.nodes, path.stem, [x], [y], self.weights)
        opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets), path)
        return path


def residual(network: Network) -> list[int]:
    (side, is_usual), stride = network.side(), network.random.choice([1, 1, 2])
    first, middle, last = network.widths(3, is_usual)
    x = network.conv("x", side * stride, [first, middle], 1)
    size = network.random.choice([3, 3, 3, 3, 1, 5])
    y = network.conv(x, side * stride, [middle, last], size, stride=stride)
    y = network.conv(y, side, [last, middle], 3)
    y = network.node("convolution", "Add", y, x) if stride == 1 else y
    network.conv(y, side, [middle, first], 1)
    return [1, first, side * stride, side * stride]


def deep(network: Network) -> list[int]:
    """The last stage of an image network, where the weights are far larger than the images."""
    side, choose = network.random.choice([5, 6, 7, 7, 8, 10, 12, 14]), network.random.choice
    first, last = choose([272, 336, 400, 464, 528, 656, 784]), choose([256, 384, 512, 640])
    x = network.conv("x", 2 * side, [first // 2, first], 3, stride=2)
    network.conv(network.conv(x, side, [first, last], 3), side, [last, first], 3)
    return [1, first // 2, 2 * side, 2 * side]


def separable(network: Network) -> list[int]:
    (side, is_usual), stride = network.side(), network.random.choice([1, 1, 2])
    first, wide, last = network.widths(3, is_usual)
    wide = network.random.choice(ODD_WIDTHS) if is_usual else wide
    x = network.conv("x", side * stride, [first, wide], 1)
    size, share = network.random.choice([(3, 1)] * 5 + [(5, 1), (7, 1), (3, 4), (3, 8), (3, 16)])
    x = network.conv(x, side * stride, [wide, wide], size, stride=stride, groups=wide // share)
    x = network.conv(x, side, [wide, last], 1)
    x = network.conv(x, side, [last, wide], 1)
    network.node("other", "GlobalAveragePool", x)
    return [1, first, side * stride, side * stride]


def stem(network: Network) -> list[int]:
    choose = network.random.choice
    side, colours, (size, stride) = (
        choose([64, 96, 120, 160, 192]),
        choose([1, 3, 3, 4]),
        choose([(3, 1), (3, 2), (5, 2), (7, 2), (4, 4), (8, 4)]),
    )
    first, second = choose([16, 24, 32, 48, 64, 80]), choose([32, 48, 64, 80])
    x = network.conv("x", side, [colours, first], size, stride=stride, pad=choose([0, size // 2]))
    if network.random.random() < 0.5:
        x = network.node("other", "MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        stride *= 2
    x = network.conv(x, side // stride, [first, second], choose([3, 4]), stride=2, pad=0)
    network.conv(x, side // stride // 2, [second, first], 1)
    return [1, colours, side, side]


def generator(network: Network) -> list[int]:
    side, widths = network.random.choice([3, 5, 6, 10, 12, 20]), network.widths(3, False)
    widths[2] = network.random.choice([widths[2], widths[2], 3])
    x, size = network.conv("x", side, [widths[0]] * 2, 1), network.random.choice([4, 4, 2])
    for at in range(2):
        weight = network.weight(*widths[at : at + 2], size, size)
        window = {"strides": [2, 2], "pads": [size // 2 - 1] * 4}
        x = network.node("transposed", "ConvTranspose", x, weight, **window)
        x = network.node("transposed", "Relu", x)
        work = widths[at] * widths[at + 1] * (size * side * 2**at) ** 2
        network.heaviest = max(network.heaviest, work)
    return [1, widths[0], side, side]


def perceptron(network: Network) -> list[int]:
    is_usual = network.random.random() < 0.5
    rows = network.random.choice(USUAL_ROWS if is_usual else OTHER_ROWS)
    first, wide, last = network.widths(3, is_usual)
    wide *= network.random.choice([1, 2, 4])
    x = network.dense("x", rows, [first, wide])
    x = network.node("product", network.random.choice(["Relu", "Gelu", "Tanh"]), x)
    x = network.dense(x, rows, [wide, last])
    network.node("other", "LayerNormalization", x, network.weight(last), network.weight(last))
    return [1, rows, first]


def attention(network: Network) -> list[int]:
    choose = network.random.choice
    rows, heads, depth = choose(OTHER_ROWS[2:]), choose([2, 4, 5, 8, 10]), choose([16, 32, 48, 64])
    width = heads * depth
    q, k, v = (
        network.shaped(network.dense("x", rows, [width] * 2), [1, rows, heads, depth], order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    scores = network.node("attention", "Softmax", network.node("attention", "MatMul", q, k))
    network.node("attention", "MatMul", scores, v)
    network.heaviest = max(network.heaviest, 2 * rows * rows * width)
    return [1, rows, width]


def batched(network: Network) -> list[int]:
    """A product with no constant operand."""
    batch = network.random.choice([1, 1, 1, 3, 8, 40, 200])
    rows, depth = (network.random.choice([8, 20, 33, 64, 100, 200, 256, 387, 512]) for _ in "ab")
    other = network.node("product", "Transpose", network.node("other", "Erf", "x"), perm=[0, 2, 1])
    operands = ["x", other] if network.random.random() < 0.5 else [other, "x"]
    network.node("product", "MatMul", *operands)
    network.heaviest = batch * rows * depth * (rows if operands[0] == "x" else depth)
    return [batch, rows, depth]


def audio(network: Network) -> list[int]:
    """Convolutions of one dimension."""
    choose, widths = network.random.choice, network.widths(3, False)
    x, length = "x", choose([100, 300, 500, 1200, 4000])
    for channels, filters in pairwise(widths):
        size, dilation = choose([(3, 1), (3, 1), (5, 1), (7, 1), (3, 3), (11, 1)])
        inputs = (x, network.weight(filters, channels, size), network.weight(filters))
        window = {"dilations": [dilation], "pads": [size // 2 * dilation] * 2}
        x = network.node("audio", "LeakyRelu", network.node("audio", "Conv", *inputs, **window))
        network.heaviest = max(network.heaviest, channels * filters * size * length)
    return [1, widths[0], length]


def quantized(network: Network) -> list[int]:
    """Statically quantized convolutions."""
    (side, _), widths = network.side(), network.widths(3, False)
    scale = [network.constant(np.array(0.02, np.float32)), network.constant(np.array(3, np.uint8))]
    of_weights = [scale[0], network.constant(np.array(0, np.int8))]
    x = network.node("quantized", "QuantizeLinear", "x", *scale)
    is_separable = network.random.random() < 0.4
    middle = (widths[1], widths[1], 3, widths[1] if is_separable else 1)
    for channels, filters, size, groups in [(*widths[:2], 1, 1), middle, (*widths[1:], 1, 1)]:
        weights = network.integers(filters, channels // groups, size, size)
        inputs = (x, *scale, weights, *of_weights, *scale)
        x = network.node("quantized", "QLinearConv", *inputs, group=groups, pads=[size // 2] * 4)
        work = channels // groups * filters * (size * side) ** 2
        network.heaviest = max(network.heaviest, work)
    network.node("quantized", "DequantizeLinear", x, *scale)
    return [1, widths[0], side, side]


def narrow_products(network: Network) -> list[int]:
    """A dynamically quantized product, and one with 4-bit weights."""
    rows = network.random.choice(USUAL_ROWS + OTHER_ROWS)
    first, wide, last = (network.random.choice(ROUND_WIDTHS[3:]) * n for n in (1, 2, 1))
    inputs = ("x", network.integers(first, wide), network.constant(np.array(0.02, np.float32)))
    x = network.node("quantized", "DynamicQuantizeMatMul", *inputs, domain="com.microsoft")
    blocks = (
        network.integers(last, wide // 32, 16, dtype=np.uint8),
        network.weight(last * wide // 32),
    )
    sizes = {"K": wide, "N": last, "bits": 4, "block_size": 32}
    level = network.random.choice([0, 4])
    network.node(
        "quantized",
        "MatMulNBits",
        x,
        *blocks,
        domain="com.microsoft",
        accuracy_level=level,
        **sizes,
    )
    network.heaviest = max(rows, 12) * wide * max(first, last)
    return [1, rows, first]


RECIPES: list[Callable[[Network], list[int]]] = [
    *[audio, quantized, narrow_products, quantized],
    *[residual, separable, perceptron, residual, stem, separable],
    *[generator, batched, residual, attention, separable, perceptron, batched],
    *[deep, deep],
]


def write(seed: int, folder: Path) -> Path:
    # The step spreads recipes of one kind over a run.
    random, recipe = Random(seed), RECIPES[7 * seed % len(RECIPES)]
    while True:
        shape = recipe(network := Network(random))
        if WORK[0] < network.heaviest < WORK[1]:
            break
    return network.save(shape, folder / f"{recipe.__name__}-{seed}.onnx")
