"""ONNX Runtime's `OrtValue` and `IOBinding`, for the memory of the host and of CUDA devices."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike

from tunesmith._arrays import Array
from tunesmith._descriptions import NodeArg, tensor_type_name
from tunesmith._device import DeviceArray, on_device, require_alike, to_host
from tunesmith._device_call import Destination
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
        array = np.asarray(array, order="C")
        return cls(DeviceArray.from_numpy(array, device_id) if _is_cuda(device_type) else array)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: int | DTypeLike,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        return cls.ortvalue_from_numpy(
            np.zeros(shape, _dtype(element_type)), device_type, device_id
        )

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        return cls(on_device("the array", data) or np.from_dlpack(data))

    def _tensor(self) -> Array | DeviceArray:
        if not isinstance(self._value, np.ndarray | DeviceArray):
            raise InvalidArgumentError("this value is no tensor")
        return self._value

    def numpy(self) -> Array:
        """The array itself, or a copy if it is on a GPU."""
        array: Array = to_host(self._tensor())
        return array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **keywords: Any) -> object:
        return self._tensor().__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor().__dlpack_device__()

    def data_ptr(self) -> int:
        if isinstance(self._value, DeviceArray):
            return self._value.address
        # A cache that grows in place has gaps, which a bare address cannot tell of.
        self._value = np.asarray(self.numpy(), order="C")
        return int(self._value.ctypes.data)

    def update_inplace(self, data: "Array | OrtValue") -> None:
        _fill(self._tensor(), np.asarray(data), "this value")

    def device_name(self) -> str:
        return "cuda" if isinstance(self._value, DeviceArray) else "cpu"

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def data_type(self) -> str:
        dtype = self._tensor().dtype
        return tensor_type_name("str" if dtype.kind in "OU" else dtype.name)

    def element_type(self) -> int:
        name = self._tensor().dtype.name
        return next((number for number, known in _ELEMENTS.items() if known == name), _STRING)

    def tensor_size_in_bytes(self) -> int:
        return self._tensor().nbytes

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray | DeviceArray)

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

    An input is read where it lies, at each call. An output is copied to the memory bound to it,
    unless that is on the session's GPU: then kernels write it there.
    """

    def __init__(self, session: _Session) -> None:
        self._known = {output.name for output in session.get_outputs()}
        self._inputs: dict[str, OrtValue] = {}
        # The memory that each output goes to. If the call allocates it, the GPU's number or None.
        self._targets: dict[str, OrtValue | int | None] = {}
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
        gpu = device_id if _is_cuda(device_type) else None
        self._inputs[name] = _at_address(buffer_ptr, element_type, shape, gpu)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: int | DTypeLike | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        gpu = device_id if _is_cuda(device_type) else None
        if buffer_ptr is None:
            self._bind_target(name, gpu)
        elif element_type is None or shape is None:
            raise InvalidArgumentError("`buffer_ptr` needs an `element_type` and a `shape`")
        else:
            self._bind_target(name, _at_address(buffer_ptr, element_type, shape, gpu))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_target(name, ortvalue)

    def _bind_target(self, name: str, target: OrtValue | int | None) -> None:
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

    def _run(self, run: Callable[[dict[str, Destination], dict[str, Any]], list[Any]]) -> None:
        if not self._targets:
            raise InvalidArgumentError("no output is bound")
        wanted = {name: _destination(target) for name, target in self._targets.items()}
        results, outputs = run(wanted, unwrapped(self._inputs)), []
        for (name, target), result in zip(self._targets.items(), results, strict=True):
            if isinstance(target, OrtValue) and wanted[name] is None:
                _fill(target.numpy(), result, f"the memory for output `{name}`")
            outputs.append(target if isinstance(target, OrtValue) else OrtValue(result))
        self._outputs = outputs


def _destination(target: OrtValue | int | None) -> Destination:
    if not isinstance(target, OrtValue):
        return target
    return target._value if isinstance(target._value, DeviceArray) else None


def _is_cuda(device_type: str) -> bool:
    if device_type.lower() not in ("cpu", "cuda"):
        raise InvalidArgumentError(f"memory on `{device_type}` is not supported; use cpu or cuda")
    return device_type.lower() == "cuda"


def _dtype(element_type: int | DTypeLike) -> np.dtype[Any]:
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    if element_type not in _ELEMENTS:
        raise InvalidArgumentError(f"ONNX's element type {element_type} cannot be bound")
    return np.dtype(_ELEMENTS[element_type])


def _at_address(
    address: int, element_type: int | DTypeLike, shape: Sequence[int], gpu: int | None
) -> OrtValue:
    dtype = _dtype(element_type)
    if min(shape, default=0) < 0 or dtype.hasobject:
        raise InvalidArgumentError(f"memory cannot be bound as {dtype}{list(shape)}")
    if gpu is not None:
        return OrtValue(DeviceArray(address, tuple(shape), dtype, gpu))
    size = math.prod(shape) * dtype.itemsize
    if size == 0:
        return OrtValue(np.empty(shape, dtype))
    if not address:
        raise InvalidArgumentError("`buffer_ptr` is null")
    memory = (ctypes.c_char * size).from_address(address)
    return OrtValue(np.frombuffer(memoryview(memory), dtype).reshape(shape))


def _fill(target: Array | DeviceArray, source: Array, what: str) -> None:
    require_alike(target, source.dtype, source.shape, what)
    if isinstance(target, DeviceArray):
        target.write(source)
    else:
        target[...] = source
