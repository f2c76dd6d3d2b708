"""A peer that is ready to be called, and how its calls are timed."""

import mmap
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, Arrays

WARM_UP_SECONDS = 0.1
HUGE_PAGE = 2 << 20

Call = Callable[[], object]


@dataclass(frozen=True)
class Profile:
    """What a profiler attributes to one call."""

    kernel_ms: float
    conversion_ms: float

    @classmethod
    def of(cls, nodes: Iterable[tuple[bool, float]]) -> "Profile":
        """From whether each node converts a layout, and its time."""
        totals = {False: 0.0, True: 0.0}
        for converts, ms in nodes:
            totals[converts] += ms
        return cls(kernel_ms=totals[False], conversion_ms=totals[True])


@dataclass(frozen=True)
class Session:
    """An engine bound to its inputs and outputs, so that a call copies nothing in Python."""

    calls: Sequence[Call]
    """Ways to get the same outputs. The fastest counts."""
    outputs: Callable[[], Arrays] = dict
    profile: Callable[[int], Profile] | None = None
    """Profiles so many calls."""


def stopwatch(call: Call, runs: int) -> list[float]:
    """Milliseconds for every call: first those that warm up, then `runs` more."""

    def timed() -> float:
        start = time.perf_counter()
        call()
        return 1e3 * (time.perf_counter() - start)

    warm = time.perf_counter() + WARM_UP_SECONDS
    times = [timed()]
    while time.perf_counter() < warm:
        times.append(timed())
    return times + [timed() for _ in range(runs)]


def median_ms(call: Call, runs: int) -> float:
    return statistics.median(stopwatch(call, runs)[-runs:])


def aligned(array: Array) -> Array:
    """A copy that starts on a page boundary, in huge pages if the system gives them."""
    memory = mmap.mmap(-1, array.nbytes + 2 * HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    start = -np.frombuffer(memory, np.uint8).ctypes.data % HUGE_PAGE
    copy = np.frombuffer(memory, array.dtype, array.size, start).reshape(array.shape)
    copy[...] = array
    return copy


def unwritten(*shape: int) -> Array:
    return aligned(np.full(shape, np.nan, np.float32))
