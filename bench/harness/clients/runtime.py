"""What a client needs of a runtime, and how it is timed."""

import time
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from ..arrays import Array, Arrays

T = TypeVar("T")
Figures = dict[str, Any]


class Session(Protocol):
    def run(self, names: None, feeds: Arrays, /) -> list[Array]: ...


def timed(call: Callable[[], T]) -> tuple[T, float]:
    """The result, and the milliseconds that it took."""
    start = time.perf_counter()
    result = call()
    return result, 1e3 * (time.perf_counter() - start)
