"""The session interface that the clients use, and how they measure time and memory."""

import time
from collections.abc import Callable
from pathlib import Path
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


def peak_mb() -> float:
    """This process's peak resident memory. `getrusage` would include its parent's peak."""
    kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return int(kibibytes) * 1024 / 1e6
