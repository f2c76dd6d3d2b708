"""Random chains of layers with open sizes, and the range that each of their outputs must lie in.

A layer is a sum, perhaps with something before it, constants after it, and a last step that may
magnify its rounding.
"""

import math
from functools import partial
from random import Random

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from ranges import FLOOR, TOLERANCE, Range, convolve, normalize, over_tiles, softmax, weighted_sum

# Each operator's function, and the point where it changes direction, if any. These operators round
# correctly, so they keep a range tight.
EXACT = {
    "Abs": (np.abs, 0),
    "Floor": (np.floor, None),
    "Relu": (lambda x: np.maximum(x, 0), None),
    "Round": (np.round, None),
    "Sign": (np.sign, None),
    "Sqrt": (np.sqrt, None),
}
CLOSE = {"Log": np.log, "Tanh": np.tanh, "Sigmoid": lambda x: 1 / (1 + np.exp(-x))}
SMOOTH_ENDINGS = [[], [], ["Relu"], ["Tanh"], ["Sigmoid"], ["softmax"], ["normalize"], ["square"]]
SHARP_ENDINGS = [
    ["Sqrt"], ["Abs", "Sqrt"], ["Abs", "Log"], ["Relu", "reciprocal"], ["Floor"], ["Round"],
    ["Sign"], ["positive"], ["tiny_floor", "Log"],
]  # fmt: skip
BEGINNINGS = [[]] * 6 + [["square"], ["Abs"], ["Relu"], ["Abs", "Log"], ["positive"]]


class Chain:
    """Builds a chain of layers. `shape` is the input's shape, with a name for each open size."""

    def __init__(self, seed, shape):
        self.random, self.numbers = Random(seed), np.random.default_rng(seed)
        self.input_shape, self.shape = shape, list(shape)
        self.nodes, self.constants, self.steps = [], [], []
        self.last = "x"

    def allowed(self, x):
        """The range that the contract allows for each output element, given the input `x`."""
        with np.errstate(all="ignore"):
            found = Range.of(x)
            for step in self.steps:
                found = step(found)
            return found

    def model(self):
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, self.input_shape)
        y = helper.make_tensor_value_info(self.last, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "chain", [x], [y], self.constants)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])

    def add(self, operator, *operands, **attributes):
        """An operand is an array, or None for the chain's last value."""
        names = []
        for operand in operands:
            names.append(self.last if operand is None else f"c{len(self.constants)}")
            if operand is not None:
                self.constants.append(numpy_helper.from_array(np.asarray(operand), names[-1]))
        self.last = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [self.last], **attributes))

    def layer(self, add_sum):
        is_sharp = self.random.random() < 0.45
        for name in self.random.choice(BEGINNINGS):
            self.elementwise(name)
        add_sum(self, is_sharp)
        self.constants_after(is_sharp)
        for name in self.random.choice(SHARP_ENDINGS if is_sharp else SMOOTH_ENDINGS):
            self.elementwise(name)

    def weights(self, shape, terms):
        """Returns random weights, and whether they are distributed like trained ones."""
        kind = self.random.choice(["trained"] * 4 + ["positive", "whole", "ones"])
        drawn = {
            "trained": lambda: self.numbers.standard_normal(shape) / math.sqrt(terms),
            "positive": lambda: self.numbers.uniform(0, 2 / terms, shape),
            "whole": lambda: self.numbers.integers(-3, 4, shape),
            "ones": lambda: np.ones(shape),
        }
        return drawn[kind]().astype(np.float32), kind == "trained"

    def constants_after(self, is_sharp):
        """A bias and a scale, which the compiler would like to fold into the weights."""
        axis = 1 if len(self.shape) == 4 else len(self.shape) - 1
        channels = self.shape[axis] if isinstance(self.shape[axis], int) else 1
        shape = [channels] + [1] * (len(self.shape) - 1 - axis)
        for operator in self.random.choice([[], [], ["Add"], ["Div"], ["Add", "Mul"], ["Mul"]]):
            choices = [-2, 0, 0, 1, 0.3] if operator == "Add" else [3, 7, -0.1, 1.7, 1e-3]
            constant = self.numbers.choice(choices, self.random.choice([[], shape]))
            self.add(operator, None, constant := np.asarray(constant, np.float32))
            self.steps.append(partial(with_constant, operator, constant, is_sharp))

    def elementwise(self, name):
        def exactly(function, turn=None):
            return lambda x: x.through(function, turn).rounded()

        match name:
            case "softmax":
                self.add("Softmax", None)
                step = softmax
            case "normalize" if isinstance(self.shape[1], int) and len(self.shape) > 2:
                ones = np.ones(self.shape[1], np.float32)
                self.add("InstanceNormalization", None, ones, 0 * ones)
                step = partial(normalize, axes=tuple(range(2, len(self.shape))), epsilon=1e-5)
            case "normalize":
                return
            case "square":
                self.add("Mul", None, None)
                step = square
            case "tiny_floor":
                self.add("Max", None, tiny := np.float32(1e-40))
                step = exactly(lambda x: np.maximum(x, tiny))
            case "reciprocal":
                self.add("Reciprocal", None)
                step = reciprocal
            case "positive":
                self.add("Greater", None, np.float32(0))
                self.add("Cast", None, to=TensorProto.FLOAT)
                step = exactly(lambda x: (x > 0).astype(np.float64))
            case _ if name in EXACT:
                self.add(name, None)
                step = exactly(*EXACT[name])
            case _:
                self.add(name, None)
                step = partial(closely, CLOSE[name])
        self.steps.append(step)


def closely(function, x):
    result = x.through(function)
    return result.widened(1e-6 * result.size() + FLOOR)


def square(x):
    """The range of a square. After a sum of products, one below FLOOR may be flushed to zero."""
    result = x.through(np.square, 0).rounded()
    return Range(np.where(result.low < FLOOR, 0, result.low), result.high)


def reciprocal(x):
    """The range of 1/x after a Relu. It is unknown at zero, which may have either sign."""
    return x.through(np.reciprocal).rounded().unless(x.low == 0)


def with_constant(operator, constant, is_sharp, x):
    function = {"Add": np.add, "Mul": np.multiply, "Div": np.divide}[operator]
    result = x.through(lambda end: function(end, constant))
    if is_sharp:
        return result.rounded()
    size = np.maximum(result.size(), abs(constant) * (operator == "Add"))
    # A folded scale can save a sum from overflowing, as well as the reverse.
    return result.widened(TOLERANCE / 20 * size + FLOOR).unless(abs(size - 2e38) < 1.9e38)


def window(chain, is_sharp, filters=None):
    side, pad = (3, 1) if filters else chain.random.choice([(3, 1), (3, 1), (3, 1), (1, 0), (5, 2)])
    filters, channels = filters or chain.random.choice([1, 4, 8, 16, 24]), chain.shape[1]
    weights, is_trained = chain.weights([filters, channels, side, side], channels * side**2)
    chain.add("Conv", None, weights, pads=[pad] * 4)
    chain.shape[1] = filters
    spread = over_tiles if is_trained and side == 3 and not is_sharp else None
    combine, weights = partial(convolve, pad=pad), weights.astype(np.float64)
    chain.steps.append(partial(weighted_sum, weights=weights, combine=combine, spread=spread))


def product(chain, is_sharp, columns=None):
    depth, columns = chain.shape[-1], columns or chain.random.choice([1, 5, 16, 33, 200])
    weights = chain.weights([depth, columns], depth)[0]
    chain.add("MatMul", None, weights)
    chain.shape[-1] = columns
    chain.steps.append(partial(weighted_sum, weights=weights.astype(np.float64), combine=np.matmul))


def total(chain, is_sharp):
    """Adds a ReduceSum over one or all of the open axes, other than the batch."""
    axes = [at for at, size in enumerate(chain.shape) if at and isinstance(size, str)]
    axes = tuple(chain.random.choice([axes, axes[:1], axes[-1:]]) or [len(chain.shape) - 1])
    chain.add("ReduceSum", None, np.array(axes))
    for axis in axes:
        chain.shape[axis] = 1

    def combine(data, weight):
        return (data * weight).sum(axis=axes, keepdims=True)

    chain.steps.append(partial(weighted_sum, weights=np.ones(()), combine=combine))


def random_chain(seed):
    random = Random(f"chain {seed}")
    if is_image := random.random() < 0.6:
        shape = ["batch", random.choice([1, 3, 8, 16, 32]), "height", "length"]
    else:
        shape = ["batch", "length", random.choice([1, 7, 16, 64, 300, 1100, 5000])]
    chain = Chain(seed, shape)
    for _ in range(random.choice([1, 1, 2, 3])):
        chain.layer(total if random.random() < 0.2 else window if is_image else product)
    return chain


def shipped_chain(seed):
    """A layer of the size of one whose winner ships for some processors."""
    shape, add_sum = Random(seed).choice([
        ([1, 512, 768], partial(product, columns=768)),
        ([1, 384, 768], partial(product, columns=768)),
        ([1, 64, 80, 80], partial(window, filters=64)),
        ([1, 128, 40, 40], partial(window, filters=128)),
    ])  # fmt: skip
    chain = Chain(seed, shape)
    chain.layer(add_sum)
    return chain
