"""Small models, written by the onnx package, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from support import assert_close, build_model, normal, reference, save


@pytest.fixture
def agree(tunesmith, tmp_path):
    def check(nodes, inputs, weights=None, **save_options):
        model = save(build_model(nodes, inputs, weights or {}), tmp_path, **save_options)
        assert_close(tunesmith.run(model, inputs), reference(model, inputs))

    return check


def cases(names, table):
    return pytest.mark.parametrize(names, table.values(), ids=table.keys())


def batch_norm_weights(channels):
    weights = normal(2, scale=(channels,), shift=(channels,), mean=(channels,), var=(channels,))
    return weights | {"var": np.abs(weights["var"])}


IMAGE = (2, 6, 11, 12)


@cases(
    ("x", "w", "attributes"),
    {
        "defaults": (IMAGE, (7, 6, 3, 3), {}),
        "pointwise": (IMAGE, (17, 6, 1, 1), {}),
        "padded": ((1, 16, 14, 14), (32, 16, 3, 3), {"pads": [1, 1, 1, 1]}),
        "uneven pads": (IMAGE, (7, 6, 3, 2), {"pads": [0, 1, 2, 3], "kernel_shape": [3, 2]}),
        "strides": (IMAGE, (7, 6, 3, 3), {"strides": [2, 3], "pads": [1, 1, 1, 1]}),
        "dilations": (IMAGE, (7, 6, 3, 3), {"dilations": [2, 3], "pads": [2, 1, 2, 1]}),
        "groups": (IMAGE, (9, 2, 3, 3), {"group": 3}),
        "depthwise": (IMAGE, (6, 1, 3, 3), {"group": 6, "pads": [1, 1, 1, 1]}),
        "same upper": (IMAGE, (7, 6, 4, 3), {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        "same lower": (IMAGE, (7, 6, 4, 3), {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
        "valid": (IMAGE, (7, 6, 3, 3), {"auto_pad": "VALID"}),
        "kernel over the edges": ((1, 3, 2, 2), (5, 3, 7, 7), {"pads": [3, 3, 3, 3]}),
        "1d": ((2, 5, 19), (3, 5, 4), {"strides": [2], "pads": [1, 2]}),
        "3d": ((1, 3, 5, 6, 7), (4, 3, 2, 3, 3), {"pads": [1, 0, 1, 0, 1, 1]}),
    },
)
def test_conv(agree, x, w, attributes):
    node = make_node("Conv", ["x", "w", "b"], ["y"], **attributes)
    agree([node], normal(x=x), normal(1, w=w, b=w[:1]))


def test_conv_without_bias_and_with_weights_as_an_input(agree):
    agree([make_node("Conv", ["x", "w"], ["y"])], normal(x=IMAGE, w=(7, 6, 3, 3)))


@cases(
    ("x", "w", "attributes"),
    {
        "defaults": (IMAGE, (6, 7, 3, 3), {}),
        "doubling": ((1, 16, 7, 7), (16, 8, 4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        "uneven pads": (IMAGE, (6, 7, 3, 2), {"strides": [1, 3], "pads": [0, 1, 2, 3]}),
        "stride over kernel": (IMAGE, (6, 7, 1, 2), {"strides": [2, 3]}),
        "dilations": (IMAGE, (6, 7, 3, 3), {"dilations": [2, 3], "strides": [2, 2]}),
        "groups": (IMAGE, (6, 4, 3, 3), {"group": 3, "strides": [2, 1]}),
        "depthwise": (IMAGE, (6, 1, 3, 3), {"group": 6, "strides": [2, 2]}),
        "output padding": (IMAGE, (6, 7, 3, 3), {"strides": [3, 2], "output_padding": [2, 1]}),
        "smaller shape": (IMAGE, (6, 7, 3, 3), {"strides": [2, 2], "output_shape": [22, 23]}),
        "larger shape": (IMAGE, (6, 7, 3, 3), {"strides": [2, 2], "output_shape": [24, 26]}),
        "same upper": (IMAGE, (6, 7, 3, 4), {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        "same lower": (IMAGE, (6, 7, 3, 4), {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
        "same, small kernel": (IMAGE, (6, 7, 1, 2), {"auto_pad": "SAME_UPPER", "strides": [2, 3]}),
        "valid": (IMAGE, (6, 7, 3, 3), {"auto_pad": "VALID", "strides": [2, 2]}),
        "one pixel": ((2, 5, 1, 1), (5, 3, 4, 4), {"strides": [2, 2]}),
        "1d": ((2, 5, 19), (5, 3, 4), {"strides": [2], "pads": [1, 2]}),
        "3d": ((1, 3, 4, 5, 6), (3, 4, 2, 3, 3), {"strides": [2, 1, 2], "pads": [1, 0, 1] * 2}),
    },
)
def test_conv_transpose(agree, x, w, attributes):
    node = make_node("ConvTranspose", ["x", "w", "b"], ["y"], **attributes)
    agree([node], normal(x=x), normal(1, w=w, b=(w[1] * attributes.get("group", 1),)))


def test_conv_transpose_without_bias_and_with_weights_as_an_input(agree):
    node = make_node("ConvTranspose", ["x", "w"], ["y"], strides=[2, 2])
    agree([node], normal(x=IMAGE, w=(6, 7, 3, 3)))


@cases(
    ("attributes", "cause"),
    {
        "group": ({"group": 0}, "`group` = 0"),
        "output padding": ({"output_padding": [1, 1]}, "less than the stride"),
        "output shape": ({"output_shape": [9]}, "must be 2 sizes"),
        "pads": ({"pads": [9, 0, 9, 0]}, "leave nothing of axis 2"),
    },
)
def test_conv_transpose_refusals(tunesmith, tmp_path, attributes, cause):
    node = make_node("ConvTranspose", ["x", "w"], ["y"])
    model = build_model([node], normal(x=IMAGE), normal(w=(6, 7, 3, 3)))
    model.graph.node[0].CopyFrom(make_node("ConvTranspose", ["x", "w"], ["y"], **attributes))
    assert cause in tunesmith.refusal("run", save(model, tmp_path))


@pytest.mark.parametrize(
    ("operator", "mode"),
    [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})],
    ids=["max", "average", "average with padding"],
)
@cases(
    "attributes",
    {
        "defaults": {"kernel_shape": [2, 3]},
        "padded": {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]},
        "uneven pads": {"kernel_shape": [3, 3], "pads": [0, 2, 1, 0]},
        "dilations": {"kernel_shape": [2, 3], "dilations": [3, 2]},
        "ceil mode": {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1},
        "same upper": {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"},
        "same lower": {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
    },
)
def test_pool(agree, operator, mode, attributes):
    # Mostly negative, so that a maximum padded with zeros would show.
    inputs = {"x": normal(x=IMAGE)["x"] - 3}
    agree([make_node(operator, ["x"], ["y"], **mode, **attributes)], inputs)


def test_global_average_pool_and_flatten(agree):
    nodes = [make_node("GlobalAveragePool", ["x"], ["p"]), make_node("Flatten", ["p"], ["y"])]
    agree(nodes, normal(x=IMAGE))


def test_reduce_mean_and_reshape(agree):
    nodes = [
        make_node("ReduceMean", ["x", "axes"], ["m"]),
        make_node("Reshape", ["m", "shape"], ["y"]),
    ]
    agree(nodes, normal(x=IMAGE), {"axes": np.array([-1, -2]), "shape": np.array([0, -1])})


@cases(
    ("a", "b", "c", "attributes"),
    {
        "no bias": ((5, 13), (13, 19), None, {}),
        "row bias": ((5, 13), (13, 19), (19,), {}),
        "column bias": ((5, 13), (13, 19), (5, 1), {}),
        "scalar bias": ((5, 13), (13, 19), (), {}),
        "scaled": ((5, 13), (13, 19), (5, 19), {"alpha": 0.5, "beta": -2.0}),
        "a transposed": ((13, 5), (13, 19), (19,), {"transA": 1}),
        "b transposed": ((1, 13), (19, 13), (19,), {"transB": 1}),
        "both transposed": ((13, 5), (19, 13), (1, 19), {"transA": 1, "transB": 1}),
    },
)
def test_gemm(agree, a, b, c, attributes):
    weights = normal(1, b=b) if c is None else normal(1, b=b, c=c)
    agree([make_node("Gemm", ["a", *weights], ["y"], **attributes)], normal(a=a), weights)


@cases(
    ("x", "attributes"),
    {"image": (IMAGE, {}), "epsilon": (IMAGE, {"epsilon": 0.25}), "matrix": ((3, 6), {})},
)
def test_batch_normalization(agree, x, attributes):
    weights = batch_norm_weights(6)
    node = make_node("BatchNormalization", ["x", *weights], ["y"], **attributes)
    agree([node], normal(x=x), weights)


@pytest.mark.parametrize("operator", ["Add", "Sub", "Mul", "Div"])
@cases(
    ("a", "b"),
    {
        "same shape": (IMAGE, IMAGE),
        "scalar": (IMAGE, ()),
        "per channel": (IMAGE, (6, 1, 1)),
        "lower rank first": ((12,), IMAGE),
        "both ways": ((3, 1, 17), (1, 5, 1)),
    },
)
def test_broadcasting(agree, operator, a, b):
    agree([make_node(operator, ["a", "b"], ["y"])], normal(a=a, b=b))


def integers(**lists):
    return {name: np.array(values, np.int64) for name, values in lists.items()}


LOWEST, HIGHEST = -(2**63), 2**63 - 1


@cases(
    "bounds",
    {
        "default axes": integers(starts=[1, 2], ends=[2, 5]),
        "axes out of order": integers(starts=[3, 1], ends=[9, 4], axes=[3, 1]),
        "negative bounds and axis": integers(starts=[-7], ends=[-2], axes=[-2]),
        "steps": integers(starts=[1, 0], ends=[11, 11], axes=[2, 3], steps=[3, 2]),
        "steps with default axes": integers(starts=[0, 5], ends=[2, 0], steps=[1, -2]),
        "step over the size": integers(starts=[2], ends=[12], axes=[3], steps=[50]),
        "ends out of range": integers(starts=[2, 4], ends=[1000, HIGHEST], axes=[1, 3]),
        "start out of range": integers(starts=[-1000], ends=[5], axes=[2]),
        "reversed": integers(starts=[-1], ends=[LOWEST], axes=[3], steps=[-1]),
        "negative steps": integers(starts=[9, 10], ends=[2, 0], axes=[2, 3], steps=[-2, -3]),
        "backwards, out of range": integers(starts=[1000], ends=[-1000], axes=[2], steps=[-4]),
    },
)
def test_slice(agree, bounds):
    names = [name if name in bounds else "" for name in ["starts", "ends", "axes", "steps"]]
    agree([make_node("Slice", ["x", *names], ["y"])], normal(x=IMAGE), bounds)


@cases(
    ("x", "parts", "axis"),
    {
        "even": (IMAGE, 3, 1),
        "uneven": (IMAGE, 3, 2),
        "last axis": (IMAGE, 4, -1),
        "one part": (IMAGE, 1, 1),
        "many parts": ((40, 3, 17), 40, 0),
    },
)
def test_split_into_a_number_of_parts(agree, x, parts, axis):
    outputs = [f"y{part}" for part in range(parts)]
    agree([make_node("Split", ["x"], outputs, axis=axis, num_outputs=parts)], normal(x=x))


@cases(
    ("x", "sizes", "attributes"),
    {
        "default axis": ((7, 5), [2, 5], {}),
        "last axis": (IMAGE, [1, 8, 3], {"axis": -1}),
        "many parts": ((60, 17), [1, 2] * 20, {"axis": 0}),
    },
)
def test_split_into_given_sizes(agree, x, sizes, attributes):
    outputs = [f"y{part}" for part in range(len(sizes))]
    node = make_node("Split", ["x", "sizes"], outputs, **attributes)
    agree([node], normal(x=x), integers(sizes=sizes))


def filled_with(value):
    return {"value": onnx.numpy_helper.from_array(np.array([value], np.float32))}


@cases(
    ("shape", "attributes"),
    {
        "zeros by default": (IMAGE, {}),
        "a value": (IMAGE, filled_with(-1.5)),
        "broadcast": ((6, 1, 1), filled_with(2)),
        "scalar": ((), filled_with(2)),
    },
)
def test_constant_of_shape(agree, shape, attributes):
    nodes = [
        make_node("ConstantOfShape", ["shape"], ["c"], **attributes),
        make_node("Add", ["x", "c"], ["y"]),
    ]
    agree(nodes, normal(x=IMAGE), integers(shape=shape))


def test_constant_of_an_inputs_shape_as_an_output(agree):
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("ConstantOfShape", ["shape"], ["y"], **filled_with(3)),
        make_node("Relu", ["x"], ["z"]),
    ]
    agree(nodes, normal(x=IMAGE))


def test_a_residual_block_whose_convolution_has_a_second_reader(agree):
    norm = batch_norm_weights(6)
    nodes = [
        make_node("Conv", ["x", "w"], ["c"], pads=[1, 1, 1, 1]),
        make_node("BatchNormalization", ["c", *norm], ["n"]),
        make_node("Add", ["n", "x"], ["s"]),
        make_node("Relu", ["s"], ["y"]),
        make_node("Relu", ["c"], ["z"]),
    ]
    agree(nodes, normal(x=IMAGE), normal(1, w=(6, 6, 3, 3)) | norm)


def test_batch_normalization_after_a_convolution_with_bias(agree):
    norm = batch_norm_weights(7)
    nodes = [
        make_node("Conv", ["x", "w", "b"], ["c"]),
        make_node("BatchNormalization", ["c", *norm], ["y"], epsilon=0.25),
    ]
    agree(nodes, normal(x=IMAGE), normal(1, w=(7, 6, 3, 3), b=(7,)) | norm)


def test_weights_in_an_external_file(agree, tmp_path):
    nodes = [make_node("Conv", ["x", "w", "b"], ["y"])]
    external = {"save_as_external_data": True, "location": "weights.data", "size_threshold": 0}
    agree(nodes, normal(x=IMAGE), normal(1, w=(7, 6, 3, 3), b=(7,)), **external)
    assert (tmp_path / "weights.data").exists()


def test_every_unsupported_operator_is_listed(tunesmith, tmp_path):
    # Made-up operators, so that the test outlasts additions to the real ones.
    unknown = ["Frobnicate", "Quux", "Zork"]
    model = build_model([make_node("Relu", ["x"], ["v0"])], normal(x=(4, 4)), {})
    model.opset_import.append(onnx.helper.make_opsetid("com.example", 1))
    for position, operator in enumerate(unknown):
        node = make_node(operator, [f"v{position}"], [f"v{position + 1}"], domain="com.example")
        model.graph.node.append(node)
    model.graph.output[0].name = f"v{len(unknown)}"

    message = tunesmith.refusal("run", save(model, tmp_path))
    for expected in ["model.onnx", *unknown]:
        assert expected in message
