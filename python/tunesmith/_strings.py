"""Arrays of strings, which the native module takes and returns as numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunesmith._errors import RefusedError


class Vocabulary:
    """The strings that a model mentions. Each one's number is its position."""

    def __init__(self, strings: Sequence[str]) -> None:
        self.numbers = {string: number for number, string in enumerate(strings)}
        self.strings = np.array(strings, object)


class StringExchange:
    """The strings of one call: the model's, and after them any others that the caller passes."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._known = vocabulary
        self._others: dict[str, int] = {}

    def encode(self, name: str, value: object) -> NDArray[np.int32]:
        array = np.asarray(value)
        if array.dtype.kind not in "OSUT" and array.size:
            raise RefusedError(f"input `{name}`: expected strings, got {array.dtype.name}")
        items, known = array.ravel().tolist(), self._known.numbers
        numbers = [known[item] if item in known else self._number(item) for item in items]
        return np.array(numbers, np.int32).reshape(array.shape)

    def decode(self, numbers: NDArray[np.int32]) -> NDArray[Any]:
        strings = self._known.strings
        if self._others:
            strings = np.concatenate([strings, np.array(list(self._others), object)])
        return strings[numbers.ravel()].reshape(numbers.shape)

    def _number(self, item: object) -> int:
        # As in ONNX Runtime, any other object stands for its text.
        text = item.decode(errors="replace") if isinstance(item, bytes) else str(item)
        known = self._known.numbers
        if text in known:
            return known[text]
        return self._others.setdefault(text, len(known) + len(self._others))
