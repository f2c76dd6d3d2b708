"""Builds models of one node, and checks Tunesmith's results on them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import tunesmith

RANDOM = np.random.default_rng(0)


def floats(*shape: int, dtype: type = np.float32) -> np.ndarray:
    return np.asarray(RANDOM.standard_normal(shape), dtype)


def f32(*values: Any) -> np.ndarray:
    return np.array(values, np.float32)


class Node:
    """A model of one node. The first `fed` operands are inputs, and the others are weights.

    An operand of None is omitted. The outputs have no declared types, so Tunesmith returns them in
    the types that it computes in.
    """

    def __init__(
        self,
        operator: str,
        opset: int,
        *operands: Any,
        outputs: int = 1,
        fed: int = 1,
        **attributes: Any,
    ) -> None:
        names = ["" if operand is None else f"x{at}" for at, operand in enumerate(operands)]
        node = helper.make_node(operator, names, [f"y{at}" for at in range(outputs)])
        for name, value in attributes.items():
            kind = onnx.AttributeProto.INTS if isinstance(value, list) and not value else None
            node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        arrays = [(name, np.asarray(x)) for name, x in zip(names, operands, strict=True) if name]
        self.feeds = dict(arrays[:fed])
        graph = helper.make_graph(
            [node],
            "test",
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
                )
                for name, x in self.feeds.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output],
            [numpy_helper.from_array(x, name) for name, x in arrays[fed:]],
        )
        imports = [helper.make_opsetid("", opset)]
        self.model = helper.make_model(graph, ir_version=10, opset_imports=imports)

    def ours(self) -> list[Any]:
        session = tunesmith.InferenceSession(self.model.SerializeToString(), threads=1)
        return session.run(None, self.feeds)

    def theirs(self) -> list[Any]:
        results: list[Any] = onnxruntime.InferenceSession(self.model.SerializeToString()).run(
            None, self.feeds
        )
        return results

    def gives(self, *expected: Any, tolerance: float = 0) -> None:
        """Asserts that Tunesmith's outputs equal `expected`, within the tolerance."""
        compare: Callable[..., None] = np.testing.assert_array_equal
        options = {}
        if tolerance:
            compare, options = np.testing.assert_allclose, {"rtol": tolerance, "atol": tolerance}
        for actual, wanted in zip(self.ours(), expected, strict=True):
            assert actual.shape == np.shape(wanted)
            compare(actual, wanted, **options)

    def agrees(self, tolerance: float = 1e-5) -> None:
        """Asserts that Tunesmith's outputs match ONNX Runtime's."""
        self.gives(*self.theirs(), tolerance=tolerance)
