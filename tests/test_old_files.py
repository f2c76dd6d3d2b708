"""Opsets below 7, retired operators, and what exporters write beside the specification."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from single_node import Node, f32, floats

import tunesmith

X = floats(2, 3, 4, 5)
THIN, NONE = floats(1, 4, 1, 3), np.zeros(0, np.int64)
ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
ARITHMETIC |= {"Pow": np.power, "Less": np.less, "Greater": np.greater}


@pytest.mark.parametrize("operator", ARITHMETIC)
@pytest.mark.parametrize("opset", [1, 6])
def test_the_second_operand_broadcasts_from_its_axis(operator, opset):
    a, formula = np.abs(floats(3, 3, 3, 3)), ARITHMETIC[operator]
    for shape, axis in [((3,), 0), ((3,), 1), ((3, 3), 1), ((3, 1), 0), ((), 2), ((3,), None)]:
        b, where = floats(*shape), {} if axis is None else {"axis": axis}
        placed = b if axis is None else b.reshape(shape + (1,) * (4 - axis - len(shape)))
        node = Node(operator, opset, a, b, broadcast=1, **where)
        node.gives(formula(a, placed), tolerance=1e-5)


def test_an_operand_that_does_not_fit_from_its_axis_is_refused():
    for axis in [0, 3, 4]:
        with pytest.raises(tunesmith.RefusedError, match="Add node"):
            Node("Add", 6, X, floats(3, 4), broadcast=1, axis=axis).ours()


C, SLOPES = [np.abs(floats(3)) for _ in range(4)], floats(3)
NORMALIZED = (X - C[2][:, None, None]) * (C[0] / np.sqrt(C[3] + 1e-5))[:, None, None]
NORMALIZED += C[1][:, None, None]
DOUBLED = X.repeat(2, 2).repeat(3, 3)
OLD_FORMS = {
    "hints": (Node("Relu", 1, X, consumed_inputs=[0]), np.maximum(X, 0)),
    "sum": (Node("Sum", 1, X, X, consumed_inputs=[0, 0]), 2 * X),
    "cast": (Node("Cast", 1, X * 9, to="INT32"), (X * 9).astype(np.int32)),
    "clip": (Node("Clip", 1, f32(-2, np.inf), min=0.0), f32(0, np.inf)),
    "concat": (Node("Concat", 1, X, X), np.concatenate([X, X], 1)),
    "dropout": (Node("Dropout", 6, X, is_test=1, ratio=0.5), X),
    "gemm": (Node("Gemm", 6, X[0, 0], X[0, 1].T, f32(2), broadcast=1), X[0, 0] @ X[0, 1].T + 2),
    "norm": (Node("BatchNormalization", 1, X, *C, is_test=1, consumed_inputs=[0]), NORMALIZED),
    "norm-6": (Node("BatchNormalization", 6, X, *C), NORMALIZED),
    "not-spatial": (Node("BatchNormalization", 7, X, *C, spatial=0), NORMALIZED),
    "pad": (
        Node("Pad", 1, X[0, 0], paddings=[0, 2, 1, 0], value=7.0),
        np.pad(X[0, 0], [(0, 1), (2, 0)], constant_values=7),
    ),
    "pool": (
        Node("GlobalLpPool", 1, X, p=1.5),
        (np.abs(X) ** 1.5).sum((2, 3), keepdims=True) ** (2 / 3),
    ),
    "prelu": (
        Node("PRelu", 6, X[:, :, :3, :3], SLOPES),
        np.where(X < 0, X * SLOPES[:, None, None], X)[:, :, :3, :3],
    ),
    "reshape": (Node("Reshape", 4, X, shape=[0, -1]), X.reshape(2, -1)),
    "selu": (Node("Selu", 1, f32(-50, 1)), f32(-1.6732 * 1.0507, 1.0507)),
    "tile": (Node("Tile", 1, X, np.float32(3), np.float32(1)), np.tile(X, (1, 3, 1, 1))),
    "upsample": (Node("Upsample", 1, X, height_scale=2.0, width_scale=3.0), DOUBLED),
}


@pytest.mark.parametrize("name", OLD_FORMS)
def test_an_old_form(name):
    node, expected = OLD_FORMS[name]
    node.gives(expected, tolerance=2e-6)


def test_old_forms_that_equal_later_ones():
    Node("Split", 1, X, f32(1, 2), outputs=2, axis=1).gives(X[:, :1], X[:, 1:])
    later = Node("Upsample", 7, X, scales=[1.0, 1.0, 2.0, 3.0], mode="linear").theirs()
    old = Node("Upsample", 1, X, height_scale=2.0, width_scale=3.0, mode="bilinear")
    old.gives(*later, tolerance=1e-5)
    layer = [floats(4, 2, 3), floats(1, 20, 3), floats(1, 20, 5)]
    later = Node("LSTM", 7, *layer, hidden_size=5).theirs()
    Node("LSTM", 1, *layer, hidden_size=5, output_sequence=1).gives(*later, tolerance=1e-5)


def test_the_first_files_name_no_opset_and_no_types_of_attributes():
    node = Node("MaxPool", 1, X, kernel_shape=[2, 1], strides=[2, 1], auto_pad="VALID")
    node.model.ir_version = 1
    del node.model.opset_import[:]
    for attribute in node.model.graph.node[0].attribute:
        attribute.ClearField("type")
    node.gives(np.maximum(X[:, :, ::2], X[:, :, 1::2]))


LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


def test_a_network_whose_weights_are_all_listed_as_inputs():
    session = tunesmith.InferenceSession(LIGHT / "light_squeezenet.onnx")
    (image,) = session.get_inputs()
    (y,) = session.run(None, {image.name: floats(*image.shape)})
    expected = numpy_helper.to_array(onnx.load_tensor(LIGHT / "light_squeezenet_output_0.pb"))
    np.testing.assert_allclose(y, expected, rtol=1e-3)


AS_ONNX_RUNTIME = {
    "affine": Node("Affine", 8, X, alpha=2.0, beta=0.5),
    "crop": Node("Crop", 8, X, border=[1, 0, 2, 1]),
    "crop-to-size": Node("Crop", 8, X, border=[1, 1, 0, 0], scale=[2, 3]),
    "dynamic-slice": Node("DynamicSlice", 9, X, [1], [3], [2]),
    "image-scaler": Node("ImageScaler", 8, X, scale=0.25, bias=[1.0, 2.0, 3.0]),
    "mean-variance": Node("MeanVarianceNormalization", 8, X[:1], across_channels=1),
    "mean-only": Node("MeanVarianceNormalization", 8, X, normalize_variance=0),
    "parametric-softplus": Node("ParametricSoftplus", 8, X, alpha=2.0, beta=0.5),
    "scale": Node("Scale", 8, X, scale=3.0),
    "scaled-tanh": Node("ScaledTanh", 8, X, alpha=2.0, beta=0.5),
    "squeeze-no-axes": Node("Squeeze", 11, THIN, axes=[]),
    "squeeze-no-axes-13": Node("Squeeze", 13, THIN, NONE),
    "squeeze-no-axes-fed": Node("Squeeze", 13, THIN, NONE, fed=2),
    "squeeze-twice": Node("Squeeze", 13, THIN, [0, 0]),
    "unsqueeze-no-axes": Node("Unsqueeze", 13, THIN, NONE),
    "reduce-no-axes": Node("ReduceMax", 11, X, axes=[]),
    "reduce-no-axes-18": Node("ReduceMean", 18, X, NONE),
    "reduce-nothing": Node("ReduceSumSquare", 18, X, NONE, noop_with_empty_axes=1),
    "reduce-twice": Node("ReduceSum", 13, X, [1, -3]),
    "resize-no-axes": Node("Resize", 18, X, None, f32(1, 1, 2, 3), axes=[]),
    "pad-no-axes": Node("Pad", 18, X, NONE, None, NONE),
    "slice-nothing": Node("Slice", 13, X, NONE, NONE, NONE),
    "split-no-sizes": Node("Split", 13, X, NONE, outputs=2, fed=2, axis=2),
    "norm-of-a-vector": Node("BatchNormalization", 15, floats(37), *(c[:1] for c in C)),
    "norm-in-training": Node("BatchNormalization", 15, X, *C, outputs=3, training_mode=1),
    "both-pads": Node("MaxPool", 11, X, kernel_shape=[2, 2], pads=[1] * 4, auto_pad="SAME_UPPER"),
    "wide-window": Node("AveragePool", 11, X, kernel_shape=[5, 5], strides=[2, 2]),
    "no-window": Node("MaxPool", 11, X, kernel_shape=[5, 5]),
    "einsum-chain": Node("Einsum", 12, X, X[0, 0], X[1, 1], X[0], equation="abij,kj,kl,bil->al"),
    "prime-transform": Node("DFT", 17, floats(2, 262, 1) / 99),
    "prime-inverse": Node("DFT", 17, floats(2, 131, 2), inverse=1),
}


@pytest.mark.parametrize("name", AS_ONNX_RUNTIME)
def test_agrees_with_onnx_runtime(name):
    AS_ONNX_RUNTIME[name].agrees(5e-5)


def test_an_empty_list_stands_for_a_missing_one_where_nothing_else_would_fit():
    Node("Slice", 13, X, [1, 0], [2, 2], NONE, NONE).gives(X[1:, :2])
    Node("Pad", 18, X, [1] * 8, None, NONE).gives(np.pad(X, 1))
    Node("CenterCropPad", 18, X, [2, 1, 2, 3], axes=[]).gives(X[:, 1:2, 1:3, 1:4])
    identity = np.eye(3, dtype=np.float32)[:, :, None, None]
    Node("Conv", 11, X, identity, pads=[], strides=[], dilations=[], kernel_shape=[]).gives(X)
