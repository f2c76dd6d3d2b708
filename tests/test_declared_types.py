"""f64 is computed in f64, a cast to 16 bits rounds, and integer operators are exact."""

import copy
import math

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator
from single_node import RANDOM, Node, f32, floats
from test_node_tests import CASES

import tunesmith
import tunesmith.backend


def doubles(*shape):
    return floats(*shape, dtype=np.float64)


X, SMALL = doubles(2, 4, 9, 11), doubles(200) * np.logspace(-20, 1, 200)
C = [np.abs(doubles(4)) for _ in range(4)]
LAYER = [doubles(5, 2, 3), doubles(1, 16, 3), doubles(1, 16, 4), doubles(1, 32)]
UNARY = "Cos Elu Exp LogSoftmax Mish Sigmoid Sinh Softmax Softplus Softsign Tanh"
PRECISE = {name: Node(name, 22, X) for name in UNARY.split()} | {
    "Attention": Node("Attention", 23, X, X, X, is_causal=1, scale=0.25),
    "AveragePool": Node("AveragePool", 22, X, kernel_shape=[3, 3], pads=[1] * 4),
    "BatchNormalization": Node("BatchNormalization", 15, X, *C),
    "Conv": Node("Conv", 22, X, doubles(5, 4, 3, 3), doubles(5)),
    "ConvTranspose": Node("ConvTranspose", 22, X, doubles(4, 2, 3, 3), strides=[2, 2]),
    "CumSum": Node("CumSum", 14, doubles(3000), 0),
    "DFT": Node("DFT", 17, doubles(2, 137, 2)),
    "Det": Node("Det", 22, doubles(3, 4, 4)),
    "Gemm": Node("Gemm", 13, X[0, 0], X[0, 1], doubles(9), transB=1, alpha=0.5),
    "LSTM": Node("LSTM", 22, *LAYER, hidden_size=4),
    "LpNormalization": Node("LpNormalization", 22, X),
    "Mod": Node("Mod", 13, X * 1e9, 0.7, fmod=1),
    "Pow": Node("Pow", 15, np.abs(X), 1 / 3),
    "ReduceLogSumExp": Node("ReduceLogSumExp", 18, X * 1e40),
    "ReduceMean": Node("ReduceMean", 18, X, [2]),
    "ScatterElements": Node("ScatterElements", 18, C[0], [1, 1], C[1][:2], reduction="add"),
    "TopK": Node("TopK", 11, 1 + X * 1e-12, [3], outputs=2),
}


@pytest.mark.parametrize("name", PRECISE)
def test_an_operator_keeps_the_precision_of_f64(name):
    node = PRECISE[name]
    node.gives(*ReferenceEvaluator(node.model).run(None, node.feeds), tolerance=1e-12)


def test_constants_in_formulas_have_the_precision_of_f64():
    # ONNX's reference rounds the constants of these to f32.
    inner = math.sqrt(2 / math.pi) * (X + 0.044715 * X**3)
    Node("Gelu", 20, X, approximate="tanh").gives(X * (1 + np.tanh(inner)) / 2, tolerance=1e-14)
    Node("HardSwish", 22, X).gives(X * np.clip(X / 6 + 0.5, 0, 1), tolerance=1e-14)
    standard = (X - X.mean(-1, keepdims=True)) / X.std(-1, keepdims=True)
    Node("LayerNormalization", 17, X, np.ones(11), epsilon=0.0).gives(standard, tolerance=1e-13)
    erf = np.vectorize(math.erf)
    Node("Gelu", 20, X).gives(X * (1 + erf(X / math.sqrt(2))) / 2, tolerance=1e-14)
    for name, formula in [("Expm1", np.expm1), ("Log1p", np.log1p)]:
        x = np.abs(SMALL)
        np.testing.assert_allclose(Node(name, 29, x).ours()[0], formula(x), rtol=1e-14)
    Node("Range", 11, 0.1, 0.35, 0.1, fed=0).gives(0.1 + np.arange(3) * 0.1, tolerance=1e-15)
    thirds = Node("Resize", 19, [[0.0, 1.0]], None, None, [1, 4], mode="linear",
                  coordinate_transformation_mode="align_corners")  # fmt: skip
    thirds.gives([np.arange(4) / 3], tolerance=1e-15)


def in_f64(case):
    """One of ONNX's node tests with f64 for f32, if the specification allows that."""
    model, (inputs, outputs) = copy.deepcopy(case.model), case.data_sets[0]
    (node,), graph = model.graph.node, model.graph
    for port in [*graph.input, *graph.output]:
        if port.type.tensor_type.elem_type == TensorProto.FLOAT:
            port.type.tensor_type.elem_type = TensorProto.DOUBLE
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return None
    if node.domain or node.op_type.startswith("Optional"):
        return None
    if not all(isinstance(x, np.ndarray) for x in [*inputs, *outputs]):
        return None
    widened = [x.astype(np.float64) if x.dtype == np.float32 else x for x in inputs]
    return (model, widened, outputs) if any(x.dtype == np.float64 for x in widened) else None


# The first and the last case of each operator, which are usually its plainest and its fullest.
BY_OPERATOR: dict[str, list[str]] = {}
for one in CASES.values():
    if len(one.model.graph.node) == 1 and "_expanded" not in one.name and in_f64(one):
        BY_OPERATOR.setdefault(one.model.graph.node[0].op_type, []).append(one.name)
WIDENED = sorted({name for names in BY_OPERATOR.values() for name in [names[0], names[-1]]})


@pytest.mark.parametrize("name", WIDENED)
def test_a_node_test_holds_in_f64(name):
    model, inputs, expected = in_f64(CASES[name])
    try:
        tunesmith.backend.run_model(CASES[name].model, CASES[name].data_sets[0][0], threads=1)
    except tunesmith.RefusedError as error:
        pytest.skip(f"it is refused in f32 too: {error}")
    actual = tunesmith.backend.run_model(model, inputs, threads=1)
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.dtype == (np.float64 if theirs.dtype == np.float32 else theirs.dtype)
        np.testing.assert_allclose(ours.astype("d"), theirs.astype("d"), rtol=1e-3, atol=1e-4)


HALVES = {TensorProto.FLOAT16: np.float16, TensorProto.BFLOAT16: ml_dtypes.bfloat16}
EDGES = f32(2049, 2051, 65519, 65520, -7e4, 3.4e38, 1e-7, 2.9e-8, 257, -0.0, np.inf, np.nan)


@pytest.mark.parametrize("to", HALVES)
@pytest.mark.parametrize("fed", [0, 1])
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_cast_to_16_bits_rounds_and_overflows(to, fed):
    others = [EDGES.astype(other) for other in HALVES.values()]
    for x in [EDGES, floats(99), np.int32([2049, 70000, -259]), *others]:
        expected = x.astype(np.float32).astype(HALVES[to]).astype(np.float32)
        Node("Cast", 21, x, fed=fed, to=to).gives(expected)
        Node("CastLike", 21, x, np.zeros(1, HALVES[to]), fed=fed).gives(expected)


def test_a_cast_from_f64_rounds_once():
    Node("Cast", 21, [2049 + 1e-9], to=TensorProto.FLOAT16).gives([2050])
    Node("Cast", 21, [257 + 1e-9], to=TensorProto.BFLOAT16).gives([258])


def test_initializers_of_f64_are_read_in_both_forms():
    node = Node("Add", 14, [0.0, 0.0], [1e300, 0.1])
    node.gives([1e300, 0.1])
    (stored,) = node.model.graph.initializer
    stored.double_data.extend(numpy_helper.to_array(stored))
    stored.ClearField("raw_data")
    node.gives([1e300, 0.1])


def test_quantized_products_sum_exactly():
    # The sums pass 2^24, and then cancel down to a few units.
    first = RANDOM.integers(200, 256, (7, 3000))
    a = np.hstack([first, first, RANDOM.integers(0, 9, (7, 1))]).astype(np.uint8)
    half = RANDOM.integers(100, 128, (3000, 5))
    b = np.vstack([half, -half, RANDOM.integers(0, 9, (1, 5))]).astype(np.int8)
    expected, one = a.astype(np.int64) @ b, np.float32(1)
    rest = [one, np.int8(0), one, np.uint8(0)]
    Node("MatMulInteger", 10, a, b).gives(expected)
    Node("QLinearMatMul", 10, a, one, np.uint8(0), b, *rest).gives(expected)
    x, w, expected = a.T[None], b.T[:, :, None], expected.T[None]
    Node("ConvInteger", 10, x, w).gives(expected)
    Node("QLinearConv", 10, x, one, np.uint8(0), w, *rest).gives(expected)
    bias = np.full(5, 2**24 + 1, np.int32)
    x, w = np.full((1, 1024, 2), 128, np.uint8), np.full((5, 1024, 1), -128, np.int8)
    Node("QLinearConv", 10, x, one, np.uint8(0), w, *rest, bias).gives(np.ones((1, 5, 2)))


def test_wide_integers_stay_exact():
    a, b = RANDOM.integers(-(2**29), 2**29, (2, 4, 4))
    Node("MatMul", 13, a, b).gives(a @ b)
    Node("Gemm", 13, a, b, a, alpha=2.0, beta=-1.0).gives(2 * a @ b - a)
    Node("Gemm", 13, np.int32([[3]]), np.int32([[2**24 + 1]]), alpha=0.5).gives([[25165825]])
    Node("Pow", 15, [3, 2, -1, 1], [39, -1, -3, 2**40]).gives([3**39, 0, -1, 1])
    Node("Pow", 15, [3, 9], f32(39, 0.5)).gives([3**39, 3])
    Node("ReduceL2", 18, [2**40 + 1, 0]).gives([2**40 + 1])
    Node("ReduceMean", 18, np.int32([2**31 - 1, 2**31 - 3])).gives([2**31 - 2])
    Node("Shrink", 9, [2**60 + 1, 0], bias=2.0).gives([2**60 - 1, 0])
    wide = np.int32([[2**30 + 1, 2**30 + 5]])
    stretched = Node("Resize", 19, wide, None, f32(1, 2), mode="linear")
    stretched.gives(2**30 + np.array([[1, 2, 4, 5]]))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint32])
def test_narrow_integers_wrap(dtype):
    x = RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, 2000).astype(dtype)
    Node("CumSum", 14, x, 0).gives(np.cumsum(x, dtype=dtype))
    Node("Pow", 15, x, 5).gives(x**5)
    Node("Gemm", 13, x[None], x[:, None]).gives(x[None] @ x[:, None])
    total = Node("ScatterND", 18, x[:1], np.zeros((2000, 1), np.int64), x, reduction="add")
    total.gives(x[:1] + x.sum(dtype=dtype))
