"""Runs one node on Tunesmith and on ONNX Runtime, and compares what they return."""

import os

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import tunesmith

SEEDS = range(*map(int, os.environ.get("OPERATOR_SEEDS", "0..6").split("..")))


class Weight:
    """An input that is stored in the model."""

    def __init__(self, array):
        self.array = np.asarray(array)


class Draw:
    """Random sizes, attributes and arrays."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def maybe(self, value):
        return self.pick(value, None)

    def floats(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def scales(self, *shape):
        return self.random.uniform(0.02, 0.06, shape).astype(np.float32)

    def integers(self, low, end, *shape, dtype=np.int32):
        return self.random.integers(low, end, shape).astype(dtype)

    def bytes(self, dtype, *shape):
        return self.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, dtype=dtype)

    def zero_points(self, dtype, *shape):
        middle = 128 if dtype == np.uint8 else 0
        return self.integers(middle - 20, middle + 20, *shape, dtype=dtype)


def node_model(operator, inputs, outputs=("y",), open_axes=(), version=1, **attributes):
    """The model of one node, and its feeds. An input or attribute that is None is left out."""
    domain, _, op_type = operator.rpartition(".")
    names = ["" if value is None else f"x{at}" for at, value in enumerate(inputs)]
    given = dict(zip(names, inputs, strict=True))
    feeds = {name: value for name, value in given.items() if isinstance(value, np.ndarray)}
    attributes = {name: value for name, value in attributes.items() if value is not None}

    def declared(name, array):
        shape = [None if axis in open_axes else size for axis, size in enumerate(array.shape)]
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_value_info(name, element, shape)

    while not names[-1]:
        names.pop()
    graph = helper.make_graph(
        [helper.make_node(op_type, names, outputs, domain=domain, **attributes)],
        "test",
        [declared(*feed) for feed in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs if name],
        [numpy_helper.from_array(v.array, k) for k, v in given.items() if isinstance(v, Weight)],
    )
    opsets = [helper.make_opsetid("", 21), *([helper.make_opsetid(domain, version)] * bool(domain))]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def onnx_runtime(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    # Without this, its sums of bytes saturate on some processors.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def with_declared_outputs(model, expected):
    typed = onnx.ModelProto.FromString(model.SerializeToString())
    for output, value in zip(typed.graph.output, expected, strict=True):
        if isinstance(value, np.ndarray):
            element = helper.np_dtype_to_tensor_dtype(value.dtype)
            output.CopyFrom(helper.make_tensor_value_info(output.name, element, None))
    return typed.SerializeToString()


def assert_same(actual, expected, tolerance=2e-5):
    """Floats are within the tolerance of the largest, and bytes differ only by their rounding."""
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        if isinstance(theirs, list):
            assert [sorted(row) for row in ours] == [sorted(row) for row in theirs]
            rows = ([[row[key] for key in sorted(row)] for row in it] for it in (ours, theirs))
            np.testing.assert_allclose(*rows, atol=tolerance)
            continue
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind == "f":
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1e-3)
            np.testing.assert_allclose(ours, theirs, atol=tolerance * scale, rtol=0)
        elif theirs.dtype in (np.uint8, np.int8):
            difference = np.abs(ours.astype(int) - theirs)
            assert difference.max() <= 1
            assert difference.sum() <= 1 + difference.size // 20
        else:
            np.testing.assert_array_equal(ours, theirs)


def agree(operator, inputs, outputs=("y",), tolerance=2e-5, **more):
    model, feeds = node_model(operator, inputs, outputs, **more)
    expected = onnx_runtime(model).run(None, feeds)
    session = tunesmith.InferenceSession(with_declared_outputs(model, expected), threads=1)
    assert_same(session.run(None, feeds), expected, tolerance)
