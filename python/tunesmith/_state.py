"""Decides when a cache that the caller feeds back may be appended to in place.

An output that is an input with more rows comes from the native module as a `State`, and goes to
the caller as an array over the state's memory. Feeding the `State` in that array's stead lets the
next output share the memory. NumPy's arrays are mutable, so that is done only for a caller who
drops each array once it has its successor. Any other caller gets independent arrays.
"""

import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from tunesmith import _native
from tunesmith._arrays import Array

_FLOAT32 = np.dtype(np.float32)
_TYPE_TEXT = _FLOAT32.str


class _Owner:
    """The base of a state's array. The array's views have the array as theirs, and keep it alive.

    `predecessors` are the states' arrays that were fed to the call that made this one.
    """

    __slots__ = ("address", "array", "first_feed", "predecessors", "shape", "state", "strides")

    def __init__(self, state: _native.State, predecessors: Sequence[weakref.ref[Array]]) -> None:
        self.state, self.predecessors = state, predecessors
        self.address, self.shape, self.strides = state.memory()
        self.array: weakref.ref[Array] | None = None
        # Of several threads that feed the array, only one can acquire this.
        self.first_feed = threading.Lock()

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "typestr": _TYPE_TEXT,
            "data": (self.address, False),
            "shape": self.shape,
            "strides": self.strides,
        }

    def is_unchanged(self, array: Array) -> bool:
        """Whether `array` is the one that was returned, and was not reshaped or retyped since."""
        return (
            self.array is not None
            and self.array() is array
            and (array.shape, array.strides, array.dtype) == (self.shape, self.strides, _FLOAT32)
        )


class StateExchange:
    """The states that go into one call and come out of it."""

    def __init__(self) -> None:
        self._fed: list[weakref.ref[Array]] = []
        # The arrays whose states were fed, by address.
        self._offered: dict[int, Array] = {}
        # The predecessors that were last seen to be gone. The outputs of one call share theirs.
        self._gone: Sequence[weakref.ref[Array]] | None = None

    def offer(self, value: Array) -> _native.State | None:
        """The state to feed for a value, if the call's outputs may share its memory."""
        if not isinstance(owner := value.base, _Owner) or not owner.is_unchanged(value):
            return None
        self._fed.append(weakref.ref(value))
        # An array that is fed twice is one that the caller keeps.
        if not owner.first_feed.acquire(blocking=False):
            return None
        if owner.predecessors is not self._gone:
            if not owner.predecessors or any(old() is not None for old in owner.predecessors):
                return None
            self._gone = owner.predecessors
        self._offered[owner.address] = value
        return owner.state

    def receive(self, state: _native.State) -> Array:
        """The array for an output. A fed array whose memory it shares becomes read-only."""
        owner = _Owner(state, self._fed)
        array = np.asarray(owner)
        # A loop inside the model may have fed the state back, though the caller has not.
        if not self._offered and not array.flags.c_contiguous:
            return array.copy()
        owner.array = weakref.ref(array)
        if (past := self._offered.get(owner.address)) is not None:
            past.setflags(write=False)
        return array
