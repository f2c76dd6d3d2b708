"""A peer that is ready to be called, and how its calls are timed."""

import mmap
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import Array, Arrays

WARM_UP_MS = 60
HUGE_PAGE = 2 << 20

Call = Callable[[], object]


@dataclass(frozen=True)
class Profile:
    """What a profiler attributes to one call."""

    kernel_ms: float
    conversion_ms: float

    @classmethod
    def of(cls, nodes: Iterable[tuple[bool, float]]) -> "Profile":
        """Sums nodes, each given as whether it converts a layout and its milliseconds."""
        totals = {False: 0.0, True: 0.0}
        for converts, ms in nodes:
            totals[converts] += ms
        return cls(kernel_ms=totals[False], conversion_ms=totals[True])


@dataclass(frozen=True)
class Session:
    """An engine bound to its inputs and outputs, so that a call copies nothing in Python."""

    calls: Sequence[Call]
    """Alternative ways to compute the same outputs. The fastest one is reported."""
    outputs: Callable[[], Arrays] = dict
    profile: Callable[[float], Profile] | None = None
    """Profiles calls for the given number of milliseconds."""
    repeats: int = 1
    """How many times a call does the work."""


def stopwatch(call: Call, duration_ms: float) -> list[float]:
    """Milliseconds for each call that starts within the duration. There is at least one."""
    times: list[float] = []
    end = time.perf_counter() + duration_ms / 1e3
    while (start := time.perf_counter()) < end or not times:
        call()
        times.append(1e3 * (time.perf_counter() - start))
    return times


def turn(call: Call, turn_ms: float) -> tuple[list[float], list[float]]:
    """The times of the calls that warm up, and of those that count."""
    return stopwatch(call, WARM_UP_MS), stopwatch(call, turn_ms)


def median_ms(call: Call, turn_ms: float) -> float:
    return statistics.median(turn(call, turn_ms)[1])


def let_threads_rest() -> None:
    """Waits, for a second at most, until no thread of this process spins."""
    nap = 0.01
    for _ in range(100):
        before = time.process_time()
        time.sleep(nap)
        if time.process_time() - before < nap / 10:
            return


def aligned(array: Array) -> Array:
    """A copy that starts on a page boundary, in huge pages if the system gives them."""
    memory = mmap.mmap(-1, array.nbytes + 2 * HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    start = -np.frombuffer(memory, np.uint8).ctypes.data % HUGE_PAGE
    copy = np.frombuffer(memory, array.dtype, array.size, start).reshape(array.shape)
    copy[...] = array
    return copy


def unwritten(*shape: int) -> Array:
    """An aligned output array of NaN, so that an element that a peer skips fails the check."""
    return aligned(np.full(shape, np.nan, np.float32))
