"""The interface of `tunesmith.backend`."""

import numpy as np
import onnx
import pytest
from onnx import helper
from samples import WEIGHT, dense, finish, start

import tunesmith
from tunesmith import backend

X = np.arange(8, dtype=np.float32).reshape(2, 4)
MODEL = onnx.load_from_string(dense())


@pytest.mark.parametrize("inputs", [X, [X], {"x": X}], ids=["array", "list", "dict"])
def test_runs_a_model(inputs):
    for outputs in backend.prepare(MODEL, threads=1).run(inputs), backend.run_model(MODEL, inputs):
        assert outputs[1] is outputs["product"]
        np.testing.assert_array_equal(outputs[1], X @ WEIGHT)


def test_runs_a_node():
    (y,) = backend.run_node(helper.make_node("Add", ["a", "a"], ["y"]), [X, X], opset_version=13)
    np.testing.assert_array_equal(y, 2 * X, strict=True)
    (y,) = backend.run_node(helper.make_node("Clip", ["a", "", "b"], ["y"]), [X, np.float32(3)])
    np.testing.assert_array_equal(y, X.clip(max=3), strict=True)


def test_refusals():
    assert issubclass(backend.Backend, onnx.backend.base.Backend)
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA")
    with pytest.raises(tunesmith.RefusedError, match="CUDA"):
        backend.prepare(MODEL, "CUDA")
    with pytest.raises(tunesmith.RefusedError, match=r"expected 1 inputs \(x\), got 2"):
        backend.run_model(MODEL, [X, X])


def test_the_rest_of_the_package_needs_only_numpy(tmp_path):
    script = """
        import sys
        sys.modules.update(onnx=None, torch=None, ml_dtypes=None)
        from tunesmith import *
        assert einsum("i,i", [1, 2], [3, 4]) == 11
    """
    finish(start(script, tmp_path))
