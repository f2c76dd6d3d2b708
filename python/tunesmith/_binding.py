"""ONNX Runtime's `OrtValue` and `IOBinding`, for memory that the CPU can reach."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike

from tunesmith._arrays import Array
from tunesmith._descriptions import NodeArg, tensor_type_name
from tunesmith._errors import InvalidArgumentError

# The element types that NumPy has, by their numbers in ONNX.
_ELEMENTS = {
    **dict(enumerate(["float32", "uint8", "int8", "uint16", "int16", "int32", "int64"], 1)),
    **dict(enumerate(["bool", "float16", "float64", "uint32", "uint64"], 9)),
}
_STRING = 8


class OrtValue:
    """A tensor, which shares its array's memory. One that a call returns may be a sequence."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, array: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        _require_cpu(device_type)
        return cls(np.asarray(array, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: int | DTypeLike,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        _require_cpu(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        return cls(np.from_dlpack(data))

    def numpy(self) -> Array:
        if not isinstance(self._value, np.ndarray):
            raise InvalidArgumentError("this value is no tensor")
        return self._value

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **keywords: Any) -> object:
        return self.numpy().__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    def data_ptr(self) -> int:
        # A cache that grows in place has gaps, which a bare address cannot tell of.
        self._value = np.asarray(self.numpy(), order="C")
        return int(self._value.ctypes.data)

    def update_inplace(self, data: "Array | OrtValue") -> None:
        _fill(self.numpy(), np.asarray(data), "this value")

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        dtype = self.numpy().dtype
        return tensor_type_name("str" if dtype.kind in "OU" else dtype.name)

    def element_type(self) -> int:
        name = self.numpy().dtype.name
        return next((number for number, known in _ELEMENTS.items() if known == name), _STRING)

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False


def unwrapped(values: Mapping[str, OrtValue]) -> dict[str, Any]:
    return {name: value._value for name, value in values.items()}


class _Session(Protocol):
    def get_outputs(self) -> list[NodeArg]: ...


class IOBinding:
    """Inputs and outputs for `InferenceSession.run_with_iobinding`.

    An input is read where it lies, at each call. An output is copied to the memory bound to it.
    """

    def __init__(self, session: _Session) -> None:
        self._known = {output.name for output in session.get_outputs()}
        self._inputs: dict[str, OrtValue] = {}
        # The memory that each output goes to, or None if the call allocates it.
        self._targets: dict[str, OrtValue | None] = {}
        self._outputs: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = OrtValue(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: int | DTypeLike,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """The caller keeps the memory at `buffer_ptr` alive for as long as it is bound."""
        _require_cpu(device_type)
        self._inputs[name] = _at_address(buffer_ptr, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: int | DTypeLike | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_cpu(device_type)
        if buffer_ptr is None:
            self._bind_target(name, None)
        elif element_type is None or shape is None:
            raise InvalidArgumentError("`buffer_ptr` needs an `element_type` and a `shape`")
        else:
            self._bind_target(name, _at_address(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_target(name, ortvalue)

    def _bind_target(self, name: str, target: OrtValue | None) -> None:
        if name not in self._known:
            raise InvalidArgumentError(f"the model has no output named `{name}`")
        self._targets[name] = target

    def get_outputs(self) -> list[OrtValue]:
        """The latest call's outputs, in the order of their binding."""
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [output.numpy().copy() for output in self._outputs]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets, self._outputs = {}, []

    def synchronize_inputs(self) -> None:
        """Has no effect, since calls are synchronous."""

    synchronize_outputs = synchronize_inputs

    def _run(self, run: Callable[[list[str], dict[str, Any]], list[Any]]) -> None:
        if not self._targets:
            raise InvalidArgumentError("no output is bound")
        results = run(list(self._targets), unwrapped(self._inputs))
        outputs = []
        for (name, target), result in zip(self._targets.items(), results, strict=True):
            if target is not None:
                _fill(target.numpy(), result, f"the memory for output `{name}`")
            outputs.append(target or OrtValue(result))
        self._outputs = outputs


def _require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise InvalidArgumentError(f"memory on `{device_type}` is not supported; use `cpu`")


def _dtype(element_type: int | DTypeLike) -> np.dtype[Any]:
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if element_type not in _ELEMENTS:
        raise InvalidArgumentError(f"ONNX's element type {element_type} cannot be bound")
    return np.dtype(_ELEMENTS[element_type])


def _at_address(address: int, element_type: int | DTypeLike, shape: Sequence[int]) -> OrtValue:
    dtype = _dtype(element_type)
    if min(shape, default=0) < 0 or dtype.hasobject:
        raise InvalidArgumentError(f"memory cannot be bound as {dtype}{list(shape)}")
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return OrtValue(np.empty(shape, dtype))
    if not address:
        raise InvalidArgumentError("`buffer_ptr` is null")
    memory = (ctypes.c_char * size).from_address(address)
    return OrtValue(np.frombuffer(memoryview(memory), dtype).reshape(shape))


def _fill(target: Array, source: Array, what: str) -> None:
    if (target.dtype, target.shape) != (source.dtype, source.shape):
        has, needs = (f"{array.dtype}{list(array.shape)}" for array in (target, source))
        raise InvalidArgumentError(f"{what} is {has}, but would have to be {needs}")
    target[...] = source
