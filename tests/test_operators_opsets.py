"""Single nodes at older opsets, with odd attributes and empty shapes, against ONNX Runtime.

The node tests have tiny shapes and feed every operand. These have shapes that fill vectors, and
run once with the later operands fed and once with them as weights.
"""

import contextlib
import copy
import itertools

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import tunesmith

RANDOM = np.random.default_rng(0)


def floats(*shape, scale=1.0):
    return np.asarray(RANDOM.standard_normal(shape) * scale, np.float32)


def integers(low, high, *shape, dtype=np.int64):
    return np.asarray(RANDOM.integers(low, high, shape), dtype)


def octets(*shape, dtype=np.uint8):
    return integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, dtype=dtype)


def i64(*values):
    return np.array(values, np.int64)


def f32(*values):
    return np.array(values, np.float32)


def case(operator, opset, *operands, outputs=1, **attributes):
    """An operand of None is left out."""
    names = ["" if operand is None else f"x{at}" for at, operand in enumerate(operands)]
    node = helper.make_node(operator, names, [f"y{at}" for at in range(outputs)], **attributes)
    arrays = {name: np.asarray(x) for name, x in zip(names, operands, strict=True) if name}
    label = "-".join([operator, str(opset), *(f"{k}={v}" for k, v in attributes.items())])
    return pytest.param(node, opset, arrays, id=label)


def model_of(node, opset, arrays, count, outputs):
    """The model, and its inputs: the first `count` arrays. The others are its weights."""
    fed = dict(itertools.islice(arrays.items(), count))
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in fed.items()
    ]
    stored = [numpy_helper.from_array(x, name) for name, x in arrays.items() if name not in fed]
    graph = helper.make_graph([node], "test", inputs, outputs, stored)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])
    return model.SerializeToString(), fed


def reference(node, opset, arrays):
    """ONNX Runtime's results, and declarations of their types."""
    untyped = [helper.make_empty_tensor_value_info(name) for name in node.output]
    model, fed = model_of(node, opset, arrays, 1, untyped)
    results = onnxruntime.InferenceSession(model).run(None, fed)
    types = [helper.np_dtype_to_tensor_dtype(y.dtype) for y in results]
    named = zip(node.output, types, strict=True)
    return results, [helper.make_tensor_value_info(name, kind, None) for name, kind in named]


X, EMPTY = floats(2, 6, 11, 19), floats(2, 0, 5)
TIES, COUNTS = np.round(X), integers(-50, 50, 5, 37, dtype=np.int32)
REDUCTIONS = ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


def elementwise():
    for name in ["Ceil", "Elu", "Floor", "HardSigmoid", "LeakyRelu", "Selu", "Softplus", "Sin"]:
        yield case(name, 7, X * 9)
    for name in ["Celu", "Cos", "HardSwish", "Mish", "Round", "Shrink", "Sign", "Softsign"]:
        yield case(name, 18, TIES * 1.5)
    for mode in ["none", "tanh"]:
        yield case("Gelu", 20, X * 3, approximate=mode)
    for exponent in [-2, -1, -0.5, 0, 0.5, 1, 1.7, 2, 3, 4]:
        yield case("Pow", 13, X, np.float32(exponent))
    yield case("Pow", 15, COUNTS, integers(0, 4, 37))
    for dtype in [np.int8, np.uint8, np.int16, np.uint32, np.int32, np.int64]:
        a, b = integers(-99, 99, 5, 37).astype(dtype), (integers(1, 9, 37) * 3 - 13).astype(dtype)
        for name in ["Add", "Sub", "Mul", "Div", "Mod"]:
            yield case(name, 14, a, b)
        yield case("Cast", 13, COUNTS * 999, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    yield case("Mod", 10, X * 9, floats(19), fmod=1)
    yield case("Sum", 8, X, floats(19), floats(6, 1, 1), X)
    yield case("Where", 9, X > 0, X, floats(19))
    yield case("PRelu", 7, X, floats(6, 1, 1))
    yield case("Clip", 12, COUNTS, np.int32(-3), np.int32(7))
    yield case("Dropout", 7, X, ratio=0.3)


def reductions():
    for name in REDUCTIONS:
        yield case(f"Reduce{name}", 11, X, axes=[-1, 1], keepdims=0)
        yield case(f"Reduce{name}", 18, X, i64(2))
    for name in ["Max", "Mean", "Sum", "L1"]:
        yield case(f"Reduce{name}", 11, COUNTS, axes=[1])
    for name, axis, last in itertools.product(["ArgMax", "ArgMin"], [1, -1], [0, 1]):
        yield case(name, 12, TIES, axis=axis, select_last_index=last)
    for name, opset in itertools.product(["Softmax", "LogSoftmax", "Hardmax"], [11, 13]):
        yield case(name, opset, TIES, axis=1)
    for length, flag in itertools.product([19, 3000], [0, 1]):
        yield case("CumSum", 11, integers(0, 9, 2, length), np.int64(1), exclusive=flag)
        yield case("CumSum", 14, np.round(floats(length, 3)), np.int32(0), reverse=flag)
    yield case("TopK", 9, TIES, outputs=2, k=3, axis=2)
    yield case("TopK", 11, TIES, i64(4), outputs=2, largest=0)
    yield case("TopK", 11, TIES, i64(0), outputs=2, axis=1)
    yield case("Unique", 11, TIES, outputs=4, sorted=0)
    yield case("NonZero", 9, TIES)
    yield case("Einsum", 12, X, floats(2, 1, 19, 7), equation="b...ij,b...jk->...kb")


def normalisations():
    scale, bias = floats(6), floats(6)
    yield case("LayerNormalization", 17, X + 3, floats(19), floats(19))
    yield case("LayerNormalization", 17, X, floats(11, 19), outputs=3, axis=-2)
    yield case("InstanceNormalization", 7, X, scale, bias)
    yield case("GroupNormalization", 21, X, scale, bias, num_groups=3)
    yield case("LRN", 7, X, size=3, alpha=0.3, beta=0.6, bias=1.5)
    yield case("LpNormalization", 7, X, p=1, axis=1)
    yield case("MeanVarianceNormalization", 13, X, axes=[1, 3])
    each = [floats(6, 11, 19) ** 2 for _ in range(4)]
    yield case("BatchNormalization", 7, X, *each, spatial=0)


def windows():
    window = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 2, 1]}
    for order in [0, 1]:
        yield case("MaxPool", 8, TIES, outputs=2, storage_order=order, **window)
    yield case("MaxPool", 12, octets(1, 3, 9, 40, dtype=np.int8), **window)
    yield case("LpPool", 11, X, p=3, **window)
    yield case("GlobalLpPool", 7, X, p=1)
    spread = {"strides": [2, 3], "pads": [1, 0, 1, 1], "dilations": [4, 1]}
    yield case("Col2Im", 18, floats(2, 12, 21), i64(11, 19), i64(3, 2), **spread)
    offsets, mask = floats(2, 24, 6, 7, scale=2), floats(2, 12, 6, 7)
    parts = [X, floats(9, 2, 3, 2), offsets, floats(9), mask]
    yield case("DeformConv", 19, *parts, group=3, offset_group=2, **window)


def movements():
    for mode in ["constant", "edge", "reflect"]:
        yield case("Pad", 7, X, mode=mode, pads=[0, 1, 2, 3, 0, 0, 4, 1], value=1.5)
        yield case("Pad", 11, X, i64(0, 0, -2, 3, 0, 0, 4, -1), np.float32(2), mode=mode)
    yield case("Pad", 19, COUNTS, i64(3, 4), None, i64(-1), mode="wrap")
    yield case("Tile", 7, X, i64(1, 2, 1, 3))
    yield case("Trilu", 14, X, np.int64(-2), upper=0)
    yield case("Gather", 7, X, np.int64(-2), axis=2)
    yield case("GatherElements", 11, X, integers(-19, 19, 2, 5, 11, 30), axis=3)
    yield case("GatherND", 12, X, integers(-6, 6, 2, 7, 2), batch_dims=1)
    yield case("ScatterND", 16, X, integers(0, 2, 9, 2), floats(9, 11, 19), reduction="add")
    yield case("Scatter", 9, X, integers(0, 19, 2, 3, 4, 1), floats(2, 3, 4, 1), axis=3)
    yield case("OneHot", 11, integers(-30, 30, 4, 5), np.int64(21), f32(-1, 2), axis=1)
    yield case("DepthToSpace", 7, floats(2, 18, 5, 7), blocksize=3)
    yield case("SpaceToDepth", 7, floats(2, 3, 6, 21), blocksize=3)
    yield case("ReverseSequence", 10, X, i64(4, 6), batch_axis=0, time_axis=1)
    yield case("Range", 11, np.int32(70000), np.int32(-5), np.int32(-999))


def resamplings():
    for mode, scales in itertools.product(["nearest", "linear"], [(2, 3), (1.5, 2.25)]):
        yield case("Upsample", 7, X, mode=mode, scales=[1.0, 1.0, *map(float, scales)])
        yield case("Upsample", 9, X, f32(1, 1, *scales), mode=mode)
        yield case("Resize", 10, X, 1 / f32(1, 1, 4 / 3, scales[0]), mode=mode)
    transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    for transform, mode in itertools.product(transforms, ["nearest", "linear", "cubic"]):
        way = {"coordinate_transformation_mode": transform, "mode": mode}
        yield case("Resize", 11, X, f32(), f32(1, 1, 2, 0.75), **way)
        yield case("Resize", 13, X, None, None, i64(2, 6, 8, 38), **way)
    for mode in ["linear", "cubic"]:
        yield case("Resize", 18, X, None, None, i64(2, 6, 4, 7), mode=mode, antialias=1)
    modes, paddings = ["bilinear", "nearest", "bicubic"], ["zeros", "border", "reflection"]
    for mode, padding, aligned in itertools.product(modes, paddings, [0, 1]):
        way = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
        yield case("GridSample", 16, X, floats(2, 5, 21, 2), **way)
    corners = np.abs(floats(7, 2, 2, scale=6)).cumsum(1).reshape(7, 4) - 2
    for opset, samples in itertools.product([10, 16], [0, 2]):
        bins = {"output_height": 3, "output_width": 4, "sampling_ratio": samples}
        yield case("RoiAlign", opset, X, corners, integers(0, 2, 7), spatial_scale=0.8, **bins)
    limits = [i64(9), f32(0.2), f32(-0.5)]
    yield case("NonMaxSuppression", 11, floats(2, 60, 4), floats(2, 3, 60), *limits)


def quantized():
    scale, scales, zero = np.float32(0.03), np.abs(floats(6, scale=0.1)), np.uint8(99)
    yield case("QuantizeLinear", 10, X, scale, zero)
    yield case("QuantizeLinear", 13, X, scales, octets(6, dtype=np.int8))
    yield case("DequantizeLinear", 13, octets(2, 6, 19), scales, octets(6))
    yield case("DynamicQuantizeLinear", 11, X, outputs=3)
    yield case("MatMulInteger", 10, octets(2, 5, 300), octets(300, 19), zero, octets(19))
    image, filters = octets(2, 4, 9, 19), octets(6, 2, 3, 3)
    yield case("ConvInteger", 10, image, filters, zero, zero, group=2, pads=[1, 1, 1, 1])
    parts = [image, scale, zero, filters, scales, np.full(6, zero), np.float32(1.5), zero]
    yield case("QLinearConv", 10, *parts, integers(-999, 999, 6, dtype=np.int32), group=2)


def sequences():
    variants = [
        ("RNN", 1, {}),
        ("RNN", 1, {"activations": ["Relu", "LeakyRelu"], "activation_alpha": [0.2]}),
        ("GRU", 3, {"clip": 0.7}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {"input_forget": 1}),
        ("LSTM", 4, {"activations": ["Sigmoid", "Softsign", "Relu"] * 2}),
    ]
    for (name, gates, extra_attributes), lengths in itertools.product(
        variants, [None, np.int32([5, 1, 3])]
    ):
        weights = [floats(2, gates * 19, width, scale=0.3) for width in [7, 19]]
        parts = [floats(5, 3, 7), *weights, floats(2, gates * 38), lengths, floats(2, 3, 19)]
        yield case(
            name,
            7,
            *parts,
            outputs=2,
            hidden_size=19,
            direction="bidirectional",
            **extra_attributes,
        )
    heads, past = [floats(2, 19, width) for width in [96, 48, 34]], floats(2, 2, 5, 24)
    parts = [*heads, floats(19, 24), past, floats(2, 2, 5, 17)]
    yield case("Attention", 23, *parts, outputs=3, q_num_heads=4, kv_num_heads=2, is_causal=1)
    for interleaved in [0, 1]:
        parts = [floats(2, 3, 5, 40), floats(9, 18), floats(9, 18), integers(0, 9, 2, 5)]
        way = {"interleaved": interleaved, "rotary_embedding_dim": 36, "num_heads": 3}
        yield case("RotaryEmbedding", 23, *parts, **way)
    yield case("DFT", 17, floats(2, 32, 3, 2), inverse=1)
    yield case("STFT", 17, floats(2, 200, 1), np.int64(16), floats(32), np.int64(32))


def empties():
    for name in ["Relu", "Softmax", "Transpose", "Flatten", "NonZero", "Size"]:
        yield case(name, 13, EMPTY)
    for name in ["Max", "Prod", "Sum", "L2"]:
        yield case(f"Reduce{name}", 18, EMPTY, i64(1))
    yield case("Add", 14, EMPTY, floats(2, 1, 1))
    yield case("MatMul", 13, floats(3, 0), floats(0, 4))
    yield case("Reshape", 14, EMPTY, i64(0, 7), allowzero=1)
    yield case("Expand", 13, floats(2, 1, 5), i64(0, 1))
    yield case("Slice", 13, EMPTY, i64(0, 1), i64(9, 3), i64(1, 2))
    yield case("Split", 13, X, i64(0, 2), outputs=2)
    yield case("Pad", 13, EMPTY, i64(0, 1, 0, 0, 2, 0), np.float32(3))
    yield case("Tile", 13, X, i64(1, 0, 1, 2))
    yield case("Gather", 13, X, i64(), axis=1)
    yield case("CumSum", 14, EMPTY, np.int64(1))
    yield case("TopK", 11, EMPTY, i64(3), outputs=2)
    yield case("Range", 11, np.int64(3), np.int64(3), np.int64(1))
    yield case("Conv", 11, floats(0, 6, 5, 5), floats(4, 6, 3, 3))
    yield case("NonMaxSuppression", 11, floats(1, 0, 4), floats(1, 2, 0), i64(3))


GROUPS = [elementwise, reductions, normalisations, windows, movements, resamplings]
GROUPS += [quantized, sequences, empties]
CASES = [one for group in GROUPS for one in group()]


@pytest.mark.parametrize(("node", "opset", "arrays"), CASES)
def test_agrees_with_onnx_runtime(node, opset, arrays):
    expected, outputs = reference(node, opset, arrays)
    for count in {1, len(arrays)}:
        model, fed = model_of(node, opset, arrays, count, outputs)
        actual = tunesmith.InferenceSession(model, threads=1).run(None, fed)
        for ours, theirs in zip(actual, expected, strict=True):
            tolerance = 5e-5 if theirs.dtype == np.float32 else 0
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)


EXTREMES = [0, -1, 2**41, 2**63 - 1, -(2**63)]


def spoiled(node, arrays):
    """The case with one attribute, one short list of integers or one shape made senseless."""
    for at, extreme in itertools.product(range(len(node.attribute)), EXTREMES):
        changed = copy.deepcopy(node)
        attribute = changed.attribute[at]
        if attribute.type == attribute.INT:
            attribute.i = extreme
        elif attribute.type == attribute.INTS:
            attribute.ints[-1] = extreme
        else:
            continue
        yield changed, arrays
    for name, x in arrays.items():
        others = [x[np.newaxis], np.zeros((), x.dtype), np.zeros(x.shape, bool)]
        others += [np.take(x, [], axis) for axis in range(x.ndim)]
        if x.dtype == np.int64 and x.size <= 8:
            others += [np.full_like(x, extreme) for extreme in EXTREMES]
        for other in others:
            yield node, arrays | {name: other}


ONE_OF_EACH = {one.values[0].op_type: one for one in reversed(CASES)}


@pytest.mark.parametrize(("node", "opset", "arrays"), ONE_OF_EACH.values())
def test_nonsense_runs_or_is_refused(node, opset, arrays):
    _, outputs = reference(node, opset, arrays)
    for changed, operands in spoiled(node, arrays):
        model, fed = model_of(changed, opset, operands, 1, outputs)
        with contextlib.suppress(tunesmith.RefusedError):
            tunesmith.InferenceSession(model, threads=1).run(None, fed)
