"""Arrays in the memory of a CUDA device, which other libraries share through DLPack."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from tunesmith import _native
from tunesmith._arrays import Array
from tunesmith._errors import InvalidArgumentError, RefusedError

# DLPack's numbers for CUDA, for its default stream, and for NumPy's kinds of element.
_CUDA = 2
_DEFAULT_STREAM = 1
_KINDS = {"i": 0, "u": 1, "f": 2, "b": 6}

_open_device = cache(_native.CudaDevice)


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """A row-major array on a GPU. Pass it to another library's `from_dlpack`, or call `numpy`."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    device_id: int
    # Whatever keeps the memory alive.
    _owner: object = None

    @classmethod
    def empty(cls, shape: Sequence[int], dtype: DTypeLike, device_id: int) -> Self:
        memory = _open_device(device_id).allocate(math.prod(shape) * np.dtype(dtype).itemsize)
        return cls(memory.address(), tuple(shape), np.dtype(dtype), device_id, memory)

    @classmethod
    def from_numpy(cls, array: Array, device_id: int) -> Self:
        copy = cls.empty(array.shape, array.dtype, device_id)
        copy.write(array)
        return copy

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def numpy(self) -> Array:
        """A copy in the host's memory."""
        array = np.empty(self.shape, self.dtype)
        if array.size:
            _open_device(self.device_id).download(self.address, as_bytes(array))
        return array

    def stand_in(self) -> Array:
        """Zeros of its type and shape, whose pages cost nothing until they are touched."""
        return np.zeros(self.shape, self.dtype)

    def write(self, array: Array) -> None:
        """Replaces its elements by those of an array with the same type and shape."""
        require_alike(self, array.dtype, array.shape, "the array on the GPU")
        if array.size:
            _open_device(self.device_id).upload(self.address, as_bytes(array))

    def __dlpack__(self, *, copy: bool | None = None, **_: object) -> object:
        # Every call waits for its kernels, so the array is ready for any stream.
        array = self.from_numpy(self.numpy(), self.device_id) if copy else self
        dtype = _KINDS[self.dtype.kind], 8 * self.dtype.itemsize, 1
        return _native.export_capsule(array, array.address, self.device_id, dtype, self.shape)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self.device_id


def on_device(what: str, value: Any) -> DeviceArray | None:
    """The value as a `DeviceArray` with the same memory, or None if it is not on a CUDA device."""
    if isinstance(value, DeviceArray):
        return value
    if type(value) is np.ndarray or not hasattr(value, "__dlpack_device__"):
        return None
    device_type, device_id = value.__dlpack_device__()
    if device_type != _CUDA:
        return None
    capsule = value.__dlpack__(stream=_DEFAULT_STREAM)
    address, (code, bits, lanes), shape, strides = _native.read_capsule(capsule)
    kind = next((kind for kind, number in _KINDS.items() if number == code), None)
    if kind is None or lanes != 1 or bits not in (8, 16, 32, 64):
        raise RefusedError(f"{what}: its type of element cannot be passed on a GPU")
    dense = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    if 0 not in shape and any(
        size > 1 and own != wanted
        for size, own, wanted in zip(shape, strides or dense, dense, strict=True)
    ):
        raise RefusedError(f"{what}: an array on a GPU must be contiguous, in row-major order")
    return DeviceArray(address, tuple(shape), np.dtype(f"{kind}{bits // 8}"), device_id, capsule)


def to_host(value: Any) -> Any:
    return value.numpy() if isinstance(value, DeviceArray) else value


def as_bytes(array: Array) -> Array:
    return array.ravel().view(np.uint8)


def require_alike(
    target: Array | DeviceArray, dtype: np.dtype[Any], shape: Sequence[int], what: str
) -> None:
    if (target.dtype, target.shape) != (dtype, tuple(shape)):
        has, needs = f"{target.dtype}{list(target.shape)}", f"{dtype}{list(shape)}"
        raise InvalidArgumentError(f"{what} is {has}, but would have to be {needs}")
