"""ONNX Runtime's own operators, on random attributes, against ONNX Runtime."""

from itertools import chain

import numpy as np
import onnx
import pytest
from beside import SEEDS, Draw, Weight, agree, node_model

import tunesmith

MS = "com.microsoft."


@pytest.fixture(params=SEEDS)
def draw(request):
    return Draw(request.param)


def test_activations(draw):
    x, bias = 2 * draw.floats(3, draw.pick(1, 5), 19), Weight(draw.floats(19))
    agree(MS + "Gelu", [x])
    agree(MS + "BiasGelu", [x, bias])
    agree(MS + "FastGelu", [x, draw.maybe(bias)])
    agree(MS + "QuickGelu", [x], alpha=draw.maybe(0.8))


def test_normalizations(draw):
    x, epsilon = draw.floats(2, 5, 24), draw.maybe(0.1)
    skip = draw.floats(*draw.pick((2, 5, 24), (1, 5, 24), (5, 24)))
    gamma, beta, bias = (Weight(draw.floats(24)) for _ in range(3))
    outputs = draw.pick(["y"], ["y", "", "", "sum"])
    inputs = [x, skip, gamma, draw.maybe(beta), draw.maybe(bias)]
    agree(MS + "SkipLayerNormalization", inputs, outputs, epsilon=epsilon)
    inputs = [x, skip, gamma, draw.maybe(bias)]
    agree(MS + "SkipSimplifiedLayerNormalization", inputs, outputs, epsilon=epsilon)
    axis = draw.pick(1, 2, -1)
    scale = Weight(draw.floats(*x.shape[axis:]))
    agree("SimplifiedLayerNormalization", [x, scale], epsilon=epsilon, axis=axis, stash_type=1)


def test_embeddings(draw):
    words, segments = draw.integers(0, 30, 2, 7), draw.maybe(draw.integers(0, 2, 2, 7))
    mask = draw.maybe((np.arange(7) < [[7], [4]]).astype(np.int32))
    shapes = [(30, 16), (9, 16), None if segments is None else (2, 16), (16,), (16,)]

    def each(make):
        return [shape and Weight(make(shape)) for shape in shapes]

    positions = draw.maybe(draw.integers(0, 9, draw.pick(1, 2), 7))
    inputs = [words, segments, *each(lambda shape: draw.floats(*shape)), mask, positions]
    outputs = draw.pick(["y", "lengths"], ["y", "lengths", "sum"])
    agree(MS + "EmbedLayerNormalization", inputs, outputs, epsilon=draw.maybe(0.01))
    dtype = draw.pick(np.uint8, np.int8)
    tables = each(lambda shape: draw.bytes(dtype, *shape))
    parameters = each(lambda _: draw.scales()) + each(lambda _: draw.zero_points(dtype))
    inputs = [words, segments, *tables, mask, *parameters]
    agree(MS + "QEmbedLayerNormalization", inputs, ["y", "lengths"])


def test_fused_conv(draw):
    activation, parameters = draw.pick(
        ("Relu", None),
        ("Tanh", None),
        ("Sigmoid", None),
        ("LeakyRelu", [0.2]),
        ("Clip", [-0.5, 2.0]),
        ("HardSigmoid", [0.3, 0.4]),
    )
    group = draw.pick(1, 2)
    weights, bias = Weight(draw.floats(6, 4 // group, 3, 3) / 4), Weight(draw.floats(6))
    agree(
        MS + "FusedConv",
        [draw.floats(1, 4, 7, 7), weights, draw.maybe(bias), draw.maybe(draw.floats(1, 6, 4, 4))],
        activation=activation,
        activation_params=parameters,
        group=group,
        pads=[1] * 4,
        strides=[2, 2],
    )


def test_fused_gemm(draw):
    activation, parameters = draw.pick(
        ("Relu", {}),
        ("Softplus", {}),
        ("LeakyRelu", {"activation_alpha": 0.3}),
        ("HardSigmoid", {"activation_alpha": 0.3, "activation_beta": 0.6}),
        ("Selu", {"activation_alpha": 1.5, "activation_gamma": 1.1}),
    )
    inputs = [draw.floats(7, 7), Weight(draw.floats(7, 7)), draw.maybe(draw.floats(7))]
    swaps = {"transA": draw.pick(0, 1), "transB": draw.pick(0, 1)}
    agree(MS + "FusedGemm", inputs, activation=activation, alpha=0.7, **swaps, **parameters)


def test_fused_mat_mul(draw):
    flags = {f"trans{kind}{side}": draw.pick(0, 1) for kind in ("", "Batch") for side in "AB"}

    def stored(side, matrix):
        rows, columns = matrix[::-1] if flags[f"trans{side}"] else matrix
        is_first = flags[f"transBatch{side}"]
        return draw.floats(*((rows, 2, 3, columns) if is_first else (2, 3, rows, columns)))

    inputs = [stored("A", (4, 5)), stored("B", (5, 6))]
    agree(MS + "FusedMatMul", inputs, alpha=draw.maybe(0.25), **flags)


def parameters(draw, dtype, *shape):
    return [Weight(draw.scales(*shape)), Weight(draw.zero_points(dtype, *shape))]


def quantized(draw, dtype, *shape):
    return [draw.bytes(dtype, *shape), *parameters(draw, dtype)]


def test_quantized_products(draw):
    dtype, columns = draw.pick(np.uint8, np.int8), draw.pick((), (10,))
    b, (scale, zero) = Weight(draw.bytes(dtype, 20, 10)), parameters(draw, dtype, *columns)
    bias = draw.maybe(Weight(draw.floats(10)))
    agree(MS + "DynamicQuantizeMatMul", [draw.floats(2, 3, 20), b, scale, draw.maybe(zero), bias])
    a, a_scale, a_zero = quantized(draw, np.uint8, 6, 20)
    inputs = [a, b, a_scale, scale, draw.maybe(a_zero), draw.maybe(zero), bias]
    agree(MS + "MatMulIntegerToFloat", inputs)

    swaps = {"transA": draw.pick(0, 1), "transB": draw.pick(0, 1)}
    a, b = (a.T.copy() if swaps["transA"] else a), (Weight(b.array.T) if swaps["transB"] else b)
    result = draw.pick([], [Weight(np.float32(0.8)), Weight(np.uint8(120))])
    added = draw.maybe(Weight(draw.integers(-900, 900, 10)))
    inputs = [a, a_scale, a_zero, b, scale, zero, added, *result]
    agree(MS + "QGemm", inputs, alpha=draw.maybe(0.5), **swaps)


def test_quantized_elements(draw):
    dtype = draw.pick(np.uint8, np.int8)
    a, b = quantized(draw, dtype, 4, 9), quantized(draw, dtype, *draw.pick((4, 9), (9,)))
    result = parameters(draw, dtype)
    for operator in ("QLinearAdd", "QLinearMul"):
        agree(MS + operator, [*a, *b, result[0], draw.maybe(result[1])])
    agree(MS + "QLinearLeakyRelu", [*a, *result], alpha=draw.maybe(0.3))
    unit = [Weight(np.float32(1 / 256)), Weight(dtype(np.iinfo(dtype).min))]
    agree(MS + "QLinearSigmoid", [*a, *unit])
    cube = quantized(draw, dtype, 3, 4, 5)
    axis, opset = draw.pick(1, -1), draw.pick(11, 13)
    agree(MS + "QLinearSoftmax", [*cube, *unit], axis=axis, opset=opset)
    agree(MS + "QLinearConcat", [*result, *a, *quantized(draw, dtype, 2, 9)], axis=0)
    agree(MS + "QLinearWhere", [draw.floats(4, 9) > 0, *a, *b, *result])
    wide = draw.pick(np.uint16, np.int16, dtype)
    agree(MS + "DequantizeLinear", quantized(draw, wide, 4, 9))
    agree(MS + "QuantizeLinear", [draw.floats(4, 9), *parameters(draw, dtype, 9)], axis=1)


def test_quantized_windows(draw):
    dtype, last = draw.pick(np.uint8, np.int8), draw.pick(0, 1)
    x, result = quantized(draw, dtype, 2, 6, 7, 6), parameters(draw, dtype)
    window = {"kernel_shape": [3, 2], "pads": draw.maybe([1, 0, 1, 1]), "strides": [2, 1]}
    agree(MS + "QLinearGlobalAveragePool", [*x, *result], channels_last=last)
    agree(
        MS + "QLinearAveragePool",
        [*x, *result],
        channels_last=last,
        count_include_pad=draw.pick(0, 1),
        **window,
    )
    agree(MS + "NhwcMaxPool", x[:1], **window)
    weights = Weight(draw.integers(-60, 60, 5, 6, 3, 2, dtype=np.int8))
    filters = [weights, Weight(draw.scales(5) / 20), Weight(np.zeros(5, np.int8))]
    bias = draw.maybe(Weight(draw.integers(-900, 900, 5)))
    agree(MS + "QLinearConv", [*x, *filters, *result, bias], channels_last=last, **window)


def test_dynamic_lstm(draw):
    direction = draw.pick("forward", "reverse", "bidirectional")
    count = 1 + (direction == "bidirectional")
    shape = draw.pick((count,), (count, 20))
    weights = [Weight(draw.bytes(np.int8, count, depth, 20)) for depth in (6, 5)]
    scales = [[Weight(draw.scales(*shape) / 9), Weight(np.zeros(shape, np.int8))] for _ in "WR"]
    bias, state = draw.maybe(Weight(draw.floats(count, 40))), draw.floats(count, 2, 5) / 2
    inputs = [draw.floats(4, 2, 6), *weights, bias, None, state, state, None, *chain(*scales)]
    # ONNX Runtime also rounds the activations to bytes, which adds this much noise.
    agree(
        MS + "DynamicQuantizeLSTM",
        inputs,
        ["y", "h", "c"],
        tolerance=0.03,
        direction=direction,
        hidden_size=5,
    )


def test_gather_block_quantized(draw):
    bits, block, blocks = draw.pick(2, 4, 4, 8), draw.pick(16, 32), draw.pick(2, 3)
    data = Weight(draw.bytes(np.uint8, 11, blocks * block * bits // 8))
    zeros = draw.maybe(Weight(draw.bytes(np.uint8, 11, -(-blocks * bits // 8))))
    indices = draw.integers(-11, 11, 2, 3, dtype=draw.pick(np.int32, np.int64))
    inputs = [data, indices, Weight(draw.scales(11, blocks)), zeros]
    agree(MS + "GatherBlockQuantized", inputs, bits=bits, block_size=block)

    element = draw.pick(onnx.TensorProto.INT4, onnx.TensorProto.UINT4)
    nibble, blocked = onnx.helper.tensor_dtype_to_np_dtype(element), draw.pick(0, 1, 2)
    blocks = [-(-size // 16) if axis == blocked else size for axis, size in enumerate((20, 33, 18))]
    data, zeros = (Weight(draw.integers(0, 8, *it, dtype=nibble)) for it in ((20, 33, 18), blocks))
    agree(
        MS + "GatherBlockQuantized",
        [data, indices * 3, Weight(draw.scales(*blocks)), draw.maybe(zeros)],
        block_size=16,
        gather_axis=draw.pick(0, 1, -1),
        quantize_axis=blocked,
    )


def refusal(operator, inputs, **attributes):
    model, _ = node_model(operator, inputs, **attributes)
    model.producer_name = "some tool"
    with pytest.raises(tunesmith.RefusedError) as raised:
        tunesmith.InferenceSession(model.SerializeToString())
    return str(raised.value)


def test_a_refusal_says_what_made_the_operator():
    message = refusal("com.microsoft.nchwc.ReorderInput", [np.zeros(3, np.float32)])
    assert "com.microsoft.nchwc.ReorderInput (1 node)" in message
    assert "ORT_ENABLE_EXTENDED" in message
    assert '"some tool"' in message


def test_what_an_expansion_does_not_know_is_refused():
    x = np.zeros(3, np.float32)
    assert "attribute `beta`" in refusal(MS + "QuickGelu", [x], beta=1.0)
    assert "input `x2`" in refusal(MS + "BiasGelu", [x, x, x])
    assert "unsupported operators: tunesmith.AsFloat" in refusal("tunesmith.AsFloat", [x])
