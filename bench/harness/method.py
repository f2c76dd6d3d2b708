"""The benchmark method: check outputs, time the contestants in turns, and compare per round."""

import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from .arrays import TOLERANCE, Arrays, relative_error
from .contestants import BenchmarkError, Contestant, Timing, Workload, execute

FEWEST_ROUNDS = 7
TURN_MS = 60
# Short, because a contestant's process has exited or is stopped by then, its threads with it.
PAUSE_SECONDS = 0.02

T = TypeVar("T")
Entry = tuple[Contestant, Workload]
Rounds = list[float]
"""A contestant's latency in each round, in milliseconds."""


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Spread":
        ordered = sorted(values)
        return cls(statistics.median(ordered), ordered[0], ordered[-1])

    def __format__(self, spec: str) -> str:
        return f"{self.median:{spec}} ({self.low:{spec}}–{self.high:{spec}})"


def check(contestant: Contestant, workload: Workload, reference: Arrays, scratch: Path) -> float:
    """Returns the contestant's error. A wrong result stops the run, so that it is never timed."""
    error = relative_error(contestant.outputs(workload, scratch), reference)
    return tolerated(error, contestant.name, workload)


def tolerated(error: float, name: str, workload: Workload) -> float:
    """Returns `error`, or stops the run if it exceeds the tolerance."""
    if error > TOLERANCE:
        raise BenchmarkError(
            f"{name} is wrong on {workload.source.name} with {workload.threads} "
            f"thread(s): relative error {error:.1e}, over {TOLERANCE:.0e}"
        )
    return error


def rotate(turns: Sequence[Callable[[], T]], rounds: int) -> list[list[T]]:
    """Calls each function once a round, and returns each function's results."""
    results: list[list[T]] = [[] for _ in turns]
    for first in range(rounds):
        # The order rotates, so that a periodic disturbance does not always hit one contestant.
        for turn in range(len(turns)):
            position = (first + turn) % len(turns)
            time.sleep(PAUSE_SECONDS)
            results[position].append(turns[position]())
    return results


def take_turns(
    entries: Sequence[Entry], rounds: int, turn_ms: float, profile: bool
) -> list[list[Timing]]:
    """Times every entry once a round, for as many calls as it makes in `turn_ms`."""
    print(f"timing {entries[0][1].source.name}: {rounds} rounds", file=sys.stderr)
    with ExitStack() as stack:
        timers = [stack.enter_context(who.timer(workload, profile)) for who, workload in entries]
        return rotate([partial(timer, turn_ms) for timer in timers], rounds)


def alternate(entries: Sequence[Entry], rounds: int, turn_ms: float = TURN_MS) -> list[Rounds]:
    """The latency of every entry's whole call in each round."""
    timings = take_turns(entries, rounds, turn_ms, profile=False)
    return [[timing.call_ms for timing in turns] for turns in timings]


def speedup(contestant: Rounds, baseline: Rounds) -> Spread:
    """The per-round ratios: above 1, the contestant is faster than the baseline."""
    return Spread.of(theirs / ours for ours, theirs in zip(contestant, baseline, strict=True))


def over_fastest(contestant: Rounds, *peers: Rounds) -> Spread:
    """The speed-up over the fastest peer, which is the one with the smallest median ratio."""
    return min((speedup(contestant, peer) for peer in peers), key=lambda ratio: ratio.median)


def gflops(operations: int, rounds: Rounds) -> str:
    return f"{operations / statistics.median(rounds) / 1e6:.1f}"


def footprint(*command: object) -> list[float]:
    """The seconds and the peak memory in bytes of one run of a command."""
    launcher = (sys.executable, "-S", Path(__file__).with_name("footprint.py"))
    return [float(word) for word in execute(*launcher, *command).split()]
