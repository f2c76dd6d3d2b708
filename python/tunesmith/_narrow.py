"""Passes a formula's narrow arrays to the native module and back, as bytes.

NumPy has no 4-bit types and no bfloat16. Those of `ml_dtypes` are accepted, and so are plain arrays
with the same values.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tunesmith._errors import RefusedError

# For each narrow type, its name in NumPy or `ml_dtypes`, and the plain type that holds its values.
NARROW: dict[str, tuple[str, str]] = {
    "u8": ("uint8", "uint8"),
    "i8": ("int8", "int8"),
    "i16": ("int16", "int16"),
    "f16": ("float16", "float16"),
    "bf16": ("bfloat16", "float32"),
    "u4": ("uint4", "uint8"),
    "i4": ("int4", "int8"),
}
_NIBBLES = {"u4": (0, 15), "i4": (-8, 7)}


class Packed(NamedTuple):
    """An array's elements as they lie in a kernel's memory."""

    dtype: str
    shape: tuple[int, ...]
    data: NDArray[np.uint8]


def pack(name: str, dtype: str, value: object) -> Packed:
    """Checks the array for the input `name`. It is not copied if it already has the right bytes."""
    array, (own, plain) = np.asarray(value), NARROW[dtype]
    if array.dtype.name not in (own, plain):
        wanted = own if own == plain else f"{own} or {plain}"
        raise RefusedError(
            f"input `{name}`: expected {wanted}, got {array.dtype.name}{list(array.shape)}"
        )
    flat = np.require(array.astype(plain, copy=False), requirements=["C", "A"]).reshape(-1)
    if dtype == "bf16":
        flat = _round_to_bfloat16(flat)
    elif dtype in _NIBBLES:
        low, high = _NIBBLES[dtype]
        if flat.min(initial=0) < low or flat.max(initial=0) > high:
            raise RefusedError(f"input `{name}`: {dtype} holds only values from {low} to {high}")
        nibbles = np.append(flat.view(np.uint8) & 15, np.zeros(flat.size % 2, np.uint8))
        flat = nibbles[::2] | nibbles[1::2] << 4
    return Packed(dtype, array.shape, flat.view(np.uint8))


def unpack(packed: Packed) -> NDArray[Any]:
    """An output as an array of its plain type."""
    dtype, shape, data = packed
    if dtype in _NIBBLES:
        raised = np.stack([data << 4, data], axis=1).view(NARROW[dtype][1])
        return np.reshape((raised >> 4).reshape(-1)[: math.prod(shape)], shape)
    if dtype == "bf16":
        return (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32).reshape(shape)
    return data.view(NARROW[dtype][1]).reshape(shape)


def _round_to_bfloat16(floats: NDArray[np.float32]) -> NDArray[np.uint16]:
    bits = floats.view(np.uint32)
    nearest_even = bits + 0x7FFF + (bits >> 16 & 1)
    # Rounding could carry a NaN into an infinity.
    return (np.where(np.isnan(floats), bits | 0x400000, nearest_even) >> 16).astype(np.uint16)
