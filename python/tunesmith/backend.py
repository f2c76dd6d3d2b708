"""Tunesmith as an `onnx.backend.base.Backend`. It needs the `onnx` package."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend import base

from tunesmith._errors import RefusedError
from tunesmith._session import InferenceSession

__all__ = ["Backend", "BackendRep", "prepare", "run_model", "run_node", "supports_device"]

# ONNX's test runner passes its tolerances on to `prepare`.
_NOT_OPTIONS = ("rtol", "atol")


class BackendRep(base.BackendRep):
    """A model that is ready to run, as `prepare` returns it."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs = [port.name for port in session.get_inputs()]
        self._outputs = base.namedtupledict("Outputs", [p.name for p in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Runs on a mapping of names to arrays, a list in the model's order, or a single array.

        The outputs can be indexed by position or by name.
        """
        return self._outputs(*self._session.run(None, _by_name(inputs, self._inputs)))


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """The keywords are those of `InferenceSession`. `model` may be a path or bytes too."""
        if not cls.supports_device(device):
            raise RefusedError(f"the device `{device}` is not supported; use CPU")
        options = {key: value for key, value in kwargs.items() if key not in _NOT_OPTIONS}
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return BackendRep(InferenceSession(source, **options))

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node under the keyword `opset_version`, which is by default the newest."""
        version = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        named = _by_name(inputs, [name for name in node.input if name])
        arrays = {name: np.asarray(value) for name, value in named.items()}
        graph = helper.make_graph(
            [node],
            "node",
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
                )
                for name, array in arrays.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.run_model(onnx.shape_inference.infer_shapes(model), arrays, device, **kwargs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


def _by_name(inputs: Any, names: list[str]) -> dict[str, Any]:
    if not isinstance(inputs, Mapping):
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(values) != len(names):
            raise RefusedError(
                f"expected {len(names)} inputs ({', '.join(names)}), got {len(values)}"
            )
        inputs = dict(zip(names, values, strict=True))
    return {name: _from_proto(value) for name, value in inputs.items()}


def _from_proto(value: Any) -> Any:
    if isinstance(value, onnx.SequenceProto):
        return numpy_helper.to_list(value)
    if isinstance(value, onnx.OptionalProto):
        return numpy_helper.to_optional(value)
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
