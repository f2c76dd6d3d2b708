"""A graph that grows a node at a time, with ONNX's reference result for every value."""

import warnings
from dataclasses import dataclass, field
from random import Random

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

OPSET = 21
MAX_ELEMENTS = 40_000
# Each result has two shadow copies, with ROUNDING added and subtracted. A node that amplifies this
# error beyond STABLE is dropped, so that no legal rounding can explain a mismatch.
ROUNDING, STABLE = 1e-6, 5e-5
TOLERANCE = 1e-3
# These operators add no rounding error, so their shadows get none. That keeps the nodes after them
# that depend on ties and thresholds.
EXACT = {
    "Abs", "Cast", "Ceil", "Clip", "Concat", "DepthToSpace", "Expand", "Flatten", "Floor", "Gather",
    "GatherElements", "Identity", "Max", "MaxPool", "Min", "Neg", "Pad", "ReduceMax", "ReduceMin",
    "Relu", "Reshape", "Round", "Sign", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "TopK",
    "Transpose", "Trilu", "Unsqueeze", "Where",
}  # fmt: skip


class UnfitError(Exception):
    """The node cannot be added."""


@dataclass
class Case:
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    values: dict[str, np.ndarray] = field(default_factory=dict)
    weights: set[str] = field(default_factory=set)
    outputs: list[str] = field(default_factory=list)
    # How the model declares a value that is an input, if not by its sizes. None has no name.
    dims: dict[str, list[int | str | None]] = field(default_factory=dict)

    def arguments(self) -> list[str]:
        made = {name for node in self.nodes for name in node.output}
        wanted = [name for node in self.nodes for name in reads(node)] + self.outputs
        return [name for name in dict.fromkeys(wanted) if name in self.values.keys() - made]

    def inputs(self) -> dict[str, np.ndarray]:
        return {name: self.values[name] for name in self.arguments() if name not in self.weights}

    def model(self) -> onnx.ModelProto:
        def declare(name, shape):
            element = helper.np_dtype_to_tensor_dtype(self.values[name].dtype)
            return helper.make_tensor_value_info(name, element, shape)

        inputs = [
            declare(name, self.dims.get(name, array.shape)) for name, array in self.inputs().items()
        ]
        outputs = [declare(name, None) for name in self.outputs]
        stored = [name for name in self.arguments() if name in self.weights]
        weights = [numpy_helper.from_array(self.values[name], name) for name in stored]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, weights)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def reads(node: onnx.NodeProto) -> list[str]:
    inner = [
        name
        for attribute in node.attribute
        for inner_node in attribute.g.node
        for name in reads(inner_node)
    ]
    return [name for name in node.input if name] + inner


def differs(actual: np.ndarray, expected: np.ndarray, tolerance: float = TOLERANCE) -> str | None:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
    allowed = tolerance * size_of(expected) if expected.dtype == np.float32 else 0
    wrong = ~(np.abs(actual.astype(np.float64) - expected) <= allowed)
    if wrong.any():
        at = tuple(map(int, np.argwhere(wrong)[0]))
        return f"{actual[at]} at {at}, not {expected[at]}; {wrong.sum()} of {wrong.size} differ"
    return None


def size_of(array: np.ndarray) -> float:
    return float(np.abs(array).max(initial=1e-2))


class Graph:
    def __init__(self, seed: int) -> None:
        self.random, self.numbers, self.case = Random(seed), np.random.default_rng(seed), Case()
        self.shadows: list[dict[str, np.ndarray]] = [{}, {}]
        # The names of the values that later nodes may read, oldest first.
        self.results: list[str] = []

    def __getitem__(self, name: str) -> np.ndarray:
        return self.case.values[name]

    def give(self, array: np.ndarray, is_weight: bool) -> str:
        """Adds an array as a weight or an input, and returns its name."""
        name = f"v{len(self.case.values)}"
        for values in (self.case.values, *self.shadows):
            values[name] = array
        if is_weight:
            self.case.weights.add(name)
        elif self.random.random() < 0.15:
            self.case.dims[name] = [None] * array.ndim
        return name

    def ints(self, numbers, is_weight: bool = True) -> str:
        return self.give(np.array(numbers, np.int64), is_weight)

    def floats(self, shape, scale: float = 1, mean: float = 0, weight: float = 0.8) -> str:
        if np.prod(shape) > 4 * MAX_ELEMENTS:
            raise UnfitError
        drawn = self.numbers.standard_normal(tuple(shape))
        drawn = np.round(2 * drawn) / 2 if self.random.random() < 0.2 else drawn
        array = np.array(mean + scale * drawn, np.float32)
        return self.give(array, self.random.random() < weight)

    def pick(self, fits=lambda array: True, dtype=np.float32) -> str:
        """Mostly picks the newest value, which makes chains, or else any, which makes branches."""
        names = [name for name in self.results if self[name].dtype == dtype and fits(self[name])]
        if not names:
            raise UnfitError
        return names[-1] if self.random.random() < 0.65 else self.random.choice(names)

    def add(self, operator: str, *inputs: str, outputs: int = 1, **attributes) -> str:
        """Adds a node and returns its first output's name, or raises UnfitError."""
        names = [f"v{len(self.case.values) + at}" for at in range(outputs)]
        node = helper.make_node(operator, inputs, names, f"{operator}_{names[0]}", **attributes)
        results, *shadows = (evaluate(node, known) for known in (self.case.values, *self.shadows))
        for at, result in enumerate(results):
            if result.size > MAX_ELEMENTS or not size_of(result) < 1e4:
                raise UnfitError
            if any(differs(shadow[at], result, STABLE) for shadow in shadows):
                raise UnfitError
        self.confirm(node, dict(zip(names, results, strict=True)))
        for at, name in enumerate(names):
            self.case.values[name] = result = results[at]
            error = 0
            if result.dtype == np.float32 and operator not in EXACT:
                scale = max(size_of(self[operand]) for operand in (name, inputs[0]))
                error = ROUNDING * scale * self.numbers.choice([-1, 1], result.shape)
            for sign, values, shadow in zip((1, -1), self.shadows, shadows, strict=True):
                values[name] = np.array(shadow[at] + sign * error, result.dtype)
        self.case.nodes.append(node)
        self.results += names
        return names[0]

    def confirm(self, node: onnx.NodeProto, results: dict[str, np.ndarray]) -> None:
        """Raises UnfitError unless the node is valid and ONNX Runtime agrees with `results`.

        ONNX's reference evaluator accepts some invalid nodes and gets some valid ones wrong.
        """
        has_window = any(attribute.name == "kernel_shape" for attribute in node.attribute)
        if has_window and not all(result.size for result in results.values()):
            raise UnfitError
        alone = Case([node], self.case.values | results, self.case.weights, list(results))
        model = alone.model()
        try:
            onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
            # ONNX Runtime is not reliable on empty tensors.
            if any(alone.values[name].size == 0 for name in alone.arguments()):
                return
            second = run_in_onnx_runtime(model, alone.inputs())
        except Exception as error:
            raise UnfitError from error
        if any(map(differs, second, results.values())):
            raise UnfitError

    def open_dimensions(self) -> None:
        """Declares most dimensions of every input open. Those of one size mostly share a name."""
        for name, array in self.case.inputs().items():
            forms = ([size, None, f"n{size}", f"n{size}"] for size in array.shape)
            self.case.dims[name] = list(map(self.random.choice, forms))

    def finish(self) -> Case:
        read = {name for node in self.case.nodes for name in reads(node)}
        made = [name for node in self.case.nodes for name in node.output]
        self.case.outputs = [
            output for output in made if output not in read or self.random.random() < 0.08
        ]
        return self.case


def evaluate(node: onnx.NodeProto, values: dict[str, np.ndarray]) -> list[np.ndarray]:
    given = {name: values[name] for name in reads(node) if name in values}
    ends = ([onnx.ValueInfoProto(name=name) for name in names] for names in (given, node.output))
    graph = helper.make_graph([node], "node", *ends)
    try:
        with warnings.catch_warnings(action="ignore"):
            results = ReferenceEvaluator(graph, opsets={"": OPSET}).run(None, given)
    except Exception as error:
        raise UnfitError from error
    return [np.array(result) for result in results]


def run_in_onnx_runtime(model: onnx.ModelProto, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    providers = ["CPUExecutionProvider"]
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
    return session.run(None, inputs)
