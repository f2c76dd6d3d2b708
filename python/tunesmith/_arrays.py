"""Converts between the caller's arrays and the arrays that the native module takes and returns.

Native arrays are row-major, aligned, in this machine's byte order, and of a *carrier* type:
float32, float64, int32, int64 or bool. A model may declare another type, such as float16, whose
values are then passed in a wider carrier. Only a formula's narrow arrays are passed as they are.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tunesmith import _native
from tunesmith._errors import RefusedError
from tunesmith._narrow import NARROW, Packed, pack, unpack

Array: TypeAlias = NDArray[Any]
# An ONNX value: a tensor, a sequence of tensors, or None for an empty optional.
Value: TypeAlias = Array | list[Array] | None
NativeValue: TypeAlias = Value | tuple[str, tuple[int, ...], NDArray[np.uint8]]

_CARRIERS: dict[str, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    "i32": np.dtype(np.int32),
    "i64": np.dtype(np.int64),
    "bool": np.dtype(np.bool_),
}
_CARRIED_BY = {
    **dict.fromkeys(("float16", "bfloat16"), "float32"),
    **dict.fromkeys(("int4", "uint4", "int8", "uint8", "int16", "uint16"), "int32"),
    "uint32": "int64",
}
_NOT_IN_NUMPY = ("bfloat16", "int4", "uint4")


class Port:
    """One of a model's inputs or outputs, which converts values to and from its carrier type."""

    def __init__(
        self,
        name: str,
        declared: str,
        carrier: str,
        shape: list[int | str | None] | None = None,
        is_list: bool = False,
        is_optional: bool = False,
        keys: list[int] | list[str] | None = None,
    ) -> None:
        self.name, self.declared, self.carrier, self.shape = name, declared, carrier, shape
        self.is_list, self.is_optional, self.keys = is_list, is_optional, keys
        self.has_strings = declared == "str"
        self._narrow = carrier if carrier in NARROW else None
        self._carrier = np.dtype(NARROW[carrier][1]) if self._narrow else _CARRIERS[carrier]
        self.dtype = self._carrier if self.has_strings else _find_dtype(declared, self._carrier)
        is_plain = self.dtype == self._carrier and not (
            self._narrow or is_list or keys or self.has_strings
        )
        # An array of this type needs no conversion. Bools do, on their way in.
        self.plain_dtype = self.dtype if is_plain and carrier != "bool" else None
        self.takes_float32 = self.dtype == np.float32 and carrier == "f32" and not is_list

    def takes_as_it_is(self, dtype: np.dtype[Any]) -> bool:
        """Whether kernels read and write elements of this type with no conversion."""
        if self._narrow:
            return dtype.name == NARROW[self._narrow][0] and dtype.name not in _NOT_IN_NUMPY
        return self.plain_dtype is not None and dtype == self.plain_dtype

    @staticmethod
    def allocate(carrier: str, shape: Sequence[int]) -> Array | Packed:
        """Memory for the native module to write an array of this type into."""
        if carrier not in NARROW:
            return np.empty(shape, _CARRIERS[carrier])
        bits = int(carrier.lstrip("bfiu"))
        return Packed(carrier, tuple(shape), np.zeros(-(-math.prod(shape) * bits // 8), np.uint8))

    def value_to_native(self, value: object) -> NativeValue:
        """Converts the caller's tensor, sequence or empty optional for the native module."""
        if value is None and self.is_optional:
            return None
        if self._narrow:
            array = value if hasattr(value, "__array__") else self._convert(value)
            return pack(self.name, self._narrow, array)
        if not self.is_list:
            return self.to_native(value)
        if not isinstance(value, list | tuple):
            raise self._refusal(f"a {type(value).__name__}")
        return [self.to_native(member) for member in value]

    def value_from_native(self, value: NativeValue) -> Value:
        """Converts a native output to the type that the model declares."""
        if isinstance(value, tuple):
            value = unpack(Packed(*value))
        if isinstance(value, list):
            return [self._from_native(member) for member in value]
        return None if value is None else self._from_native(value)

    def to_native(self, value: object) -> Array:
        """Converts one tensor for the native module.

        An array must have the declared type. Python lists and numbers are converted to that type.
        """
        array = np.asarray(value) if hasattr(value, "__array__") else self._convert(value)
        if array.dtype != self.dtype and array.dtype.newbyteorder("=") != self.dtype:
            raise self._refusal(f"{array.dtype.name}{list(array.shape)}")
        return _as_carrier(array, self._carrier)

    def _from_native(self, array: Array) -> Array:
        # If the model does not declare an output's type, any carrier may come back. It is not cast.
        return _cast(array, self.dtype) if array.dtype == self._carrier else array

    def _convert(self, value: object) -> Array:
        """Makes an array of the declared type from a list or a number, if its values fit."""
        try:
            plain = np.asarray(value)
            if plain.size == 0 or np.can_cast(plain.dtype, self._carrier, "same_kind"):
                converted = _cast(plain, self.dtype)
                if self._carrier.kind == "f" or np.array_equal(converted, plain):
                    return converted
        except (ValueError, TypeError) as error:
            raise self._refusal(f"a {type(value).__name__} that is no array: {error}") from None
        raise self._refusal(f"a {type(value).__name__} whose elements it cannot hold")

    def _refusal(self, received: str) -> RefusedError:
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape or [])
        shape = "" if self.shape is None else f"[{sizes}]"
        wanted = f"{'a list of ' if self.is_list else ''}{self.declared}{shape}"
        return RefusedError(f"input `{self.name}`: expected {wanted}, got {received}")


def untyped_to_native(name: str, value: object) -> Array:
    """Converts a tensor for an input with no declared type. It must have a carrier type."""
    array = np.asarray(value)
    carrier = array.dtype.newbyteorder("=")
    if carrier not in _CARRIERS.values():
        raise RefusedError(
            f"input `{name}`: expected float32, float64, int32, int64 or bool, "
            f"got {array.dtype.name}{list(array.shape)}"
        )
    return _as_carrier(array, carrier)


def argument_to_native(name: str, dtype: str | None, value: object) -> Array | Packed:
    """Converts a tensor for an argument that is passed as `dtype`, if the model has it at all."""
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        value = from_dlpack(f"input `{name}`", value)
    return pack(name, dtype, value) if dtype in NARROW else untyped_to_native(name, value)


def from_dlpack(what: str, value: Any) -> Array:
    """An array that shares the memory of another library's."""
    try:
        return np.from_dlpack(value)
    except (AttributeError, BufferError, RuntimeError, TypeError) as error:
        raise RefusedError(f"{what}: expected an array in the CPU's memory: {error}") from None


def widen(value: object) -> Array:
    """Casts an array to the carrier of its type, such as float16 to float32."""
    array = np.asarray(value)
    return _cast(array, np.dtype(_CARRIED_BY.get(array.dtype.name, array.dtype)))


def fingerprint(array: Array | Packed) -> int:
    """A 128-bit hash of the elements."""
    data = array.data if isinstance(array, Packed) else array.ravel().view(np.uint8)
    return _native.fingerprint(data)


def _as_carrier(array: Array, carrier: np.dtype[Any]) -> Array:
    """Casts an array to `carrier`, and copies it if it is not row-major and aligned."""
    array = _cast(array, carrier)
    flags = array.flags
    if not (flags.c_contiguous and flags.aligned):
        array = array.copy(order="C")
    if carrier.kind != "b":
        return array
    # The native module takes bools as bytes of 0 or 1. A bool view of other data may hold larger
    # bytes, so those are clamped.
    array = array.view(np.uint8)
    return array if array.max(initial=0) <= 1 else np.asarray(np.minimum(array, 1))


def _cast(array: Array, dtype: np.dtype[Any]) -> Array:
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        return array.astype(dtype, order="C")


def _find_dtype(name: str, carrier: np.dtype[Any]) -> np.dtype[Any]:
    """The NumPy type of this name, or `carrier` if it needs `ml_dtypes` and that is missing."""
    if name not in _NOT_IN_NUMPY:
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        return carrier
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype
